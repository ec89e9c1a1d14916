"""The Python API keeps its released names and signatures. released_lists.py says how a release adds to them."""

import dataclasses
import inspect
import re
import typing

import twinrun
from command_line import flags
from python_api import typed_options
from released_lists import hold

# What a class may define for Python itself to call, and users so rely on.
SPECIAL_METHODS = ("__bool__", "__str__")


def signature_facts(name, function):
    yield f"{name} is callable"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{name} takes any number of arguments from place {place}"
        elif parameter.kind is not parameter.VAR_KEYWORD:
            if parameter.kind is not parameter.KEYWORD_ONLY:
                yield f"{name} takes {parameter.name} at place {place}"
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                yield f"{name} takes {parameter.name}="
            if parameter.default is parameter.empty:
                yield f"{name} requires {parameter.name}"
            else:
                yield f"{name} defaults {parameter.name} to {parameter.default!r}"


def function_facts(name, function):
    yield from signature_facts(name, function)
    yield f"{name} returns {inspect.signature(function).return_annotation}"
    command = "compare" if function is twinrun.testing.assert_match else function.__name__
    for key in typed_options(function):
        # A key that the command refuses has never worked, so no program relies on it.
        if f"--{key.replace('_', '-')}" in flags(command) or key in ("preprocess", "decode"):
            yield f"{name} takes {key}="


def class_facts(name, kind):
    if typing.is_typeddict(kind):
        yield from (f"{name} has the key {key}" for key in kind.__optional_keys__)
        yield from (f"{name} requires {key}" for key in kind.__required_keys__)
        return
    yield from (f"{name} derives from {base.__name__}" for base in kind.__mro__[1:-1])
    if dataclasses.is_dataclass(kind):
        yield from (f"{name} has the field {field.name}: {field.type}" for field in dataclasses.fields(kind))
    for member, value in vars(kind).items():
        if isinstance(value, property):
            yield f"{name} has the property {member}"
        elif inspect.isfunction(value) and (member in SPECIAL_METHODS or not member.startswith("_")):
            yield from signature_facts(f"{name}.{member}", value)


def facts_of(name, value):
    if inspect.isclass(value):
        yield from class_facts(name, value)
    elif inspect.isfunction(value):
        yield from function_facts(name, value)
    elif inspect.ismodule(value):
        own = [key for key, each in vars(value).items() if getattr(each, "__module__", None) == value.__name__]
        for key in getattr(value, "__all__", [key for key in own if not key.startswith("_")]):
            yield from facts_of(f"{name}.{key}", getattr(value, key))
    else:
        yield f"{name} is a {type(value).__name__}"


def names_in(fact):
    """The function or class, and its keyword or field. A result's parts are reached without their classes' names."""
    subject = fact.split()[0].rpartition(".")[2]
    if member := re.search(r" has the (?:field|property) (\w+)", fact):
        return member[1]
    # The manual gives the arguments of a function by their places, and never makes an object of a class.
    keyword = re.search(r" (?:takes|has the key|defaults) (\w+)(?:=|$| to )", fact)
    return "" if subject.startswith("__") else f"{subject} {keyword[1] if keyword else ''}"


def test_names_and_signatures():
    hold("python.txt", facts_of("twinrun", twinrun), names_in)
