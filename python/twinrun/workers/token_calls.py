"""Calls a function or a module that is no transformers model on the tokens so far."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any


def call_on_tokens(model: Callable[..., Any], inputs: dict[str, Any]) -> Any:
    """Gives the inputs that it names. If it has other names, it gets the tokens, and the mask if it needs two."""
    try:
        parameters = list(inspect.signature(getattr(model, "forward", model)).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    needed = [each.name for each in named if each.default is each.empty]
    if not named and any(each.kind == each.VAR_KEYWORD for each in parameters):
        return model(**{name: value for name, value in inputs.items() if name != "position_ids"})
    if any(each.name == "input_ids" for each in named) and set(needed) <= set(inputs):
        return model(**{each.name: inputs[each.name] for each in named if each.name in inputs})
    return model(*list(inputs.values())[: max(len(needed), 1)])
