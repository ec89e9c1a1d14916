"""The keywords of the Python API's functions, as their signatures and types state them."""

import inspect
import re
import typing

from twinrun import options


def typed_options(function):
    """The type of each key of the TypedDict that `**options` unpacks."""
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            [name] = re.fullmatch(r"Unpack\[(\w+)\]", parameter.annotation).groups()
            return typing.get_type_hints(function.__globals__.get(name) or getattr(options, name))
    return {}
