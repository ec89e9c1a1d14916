"""Records the calls that a PyTorch model makes on tensors derived from its inputs, and their results, for locate."""

from __future__ import annotations

import inspect
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from twinrun.workers.torch_weights import Call, WeightFinder
from twinrun.workers.wire import TYPES, Array

CALLS_OUTPUT = "twinrun.calls"
CALL_PREFIX = "twinrun.call."
OWN_FOLDER = os.path.dirname(os.path.dirname(__file__))
LIBRARY_FOLDERS = tuple(each + os.sep for each in (os.path.dirname(torch.__file__), OWN_FOLDER, OWN_FOLDER + "_watch"))
# These take only a size, a type or a device from their first argument, and those from their second.
SHAPED_BY_FIRST = re.compile(r"\.(new_\w+|new|(zeros|ones|empty|full|rand|randn|randint)_like|zero_)$")
SHAPED_BY_SECOND = re.compile(r"\.(type_as|expand_as|view_as|reshape_as|to)$")

_without_recording: Any = torch._C.DisableTorchFunction


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _text(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"Tensor[{','.join(map(str, value.shape))}]"
    if isinstance(value, (tuple, list)):
        return f"[{', '.join(map(_text, value))}]"
    return repr(value)[:40]


@lru_cache(maxsize=1024)
def _defaults_of(function: Any) -> dict[str, Any]:
    try:
        return {name: each.default for name, each in inspect.signature(function).parameters.items()}
    except (TypeError, ValueError):
        return {}


def _arguments_text(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    """Formats a call's arguments, leaving out weights and keywords that have their default value."""
    defaults = _defaults_of(function) if keywords else {}
    given = [("", value) for value in arguments]
    given += [
        (f"{key}=", value)
        for key, value in keywords.items()
        if key not in defaults or _text(defaults[key]) != _text(value)
    ]
    return ", ".join(
        key + _text(value) for key, value in given if value is not None and not isinstance(value, torch.nn.Parameter)
    )


def _are_views(results: list[torch.Tensor], arguments: list[torch.Tensor]) -> bool:
    return all(any(torch._C._is_alias_of(result, each) for each in arguments) for result in results)  # type: ignore[attr-defined]


def _writes(function_name: str) -> bool:
    return re.search(r"([a-z]_|\.__(setitem|iadd|isub|imul|itruediv|idiv)__)$", function_name) is not None


def _source_location() -> tuple[str, int]:
    """The file and line of the innermost frame in the model's own code.

    If the model consists only of PyTorch's modules, this is the innermost `forward` inside PyTorch.
    """
    nearest = ("", 0)
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_name != "_run_model":
        file = frame.f_code.co_filename
        if not file.startswith(LIBRARY_FOLDERS):
            return file, frame.f_lineno
        if frame.f_code.co_name == "forward" and not nearest[0]:
            nearest = file, frame.f_lineno
        frame = frame.f_back
    return nearest


class CallRecorder(TorchFunctionMode):
    """Records each PyTorch call that reads an input or an earlier recorded result, with a copy of what it returns.

    A result whose name is among the `substitutes` is recorded as it was computed, and later calls read the substitute.
    """

    def __init__(
        self,
        substitutes: dict[str, torch.Tensor],
        other_weights: dict[tuple[int, str], Array],
        shows: bool,
        wanted: Collection[str] = (),
    ) -> None:
        """One that `shows` nothing only finds the weights, and hands out others. An empty `wanted` means all."""
        super().__init__()
        self.shows, self._wanted = shows, set(wanted)
        self._names = WeakIdKeyDictionary()
        # Nothing may refer back to the recorder, or its copies would stay until the next search for garbage.
        self.weights = WeightFinder(self._names.__contains__, other_weights)
        self._substitutes, self.has_substitutes = substitutes, bool(substitutes)
        self._result_count = 0
        self._name_counts: Counter[str] = Counter()
        self.values: list[tuple[str, torch.Tensor]] = []
        self._input_count = 0
        self._last_copies: dict[tuple[int, int], torch.Tensor] = {}
        self._calls: list[dict[str, Any]] = []
        self._scopes = [("model", 0)]
        self._from_shapes: set[str] = set()

    def record_inputs(self, inputs: dict[str, torch.Tensor]) -> None:
        for tensor in inputs.values():
            self._record_tensor(tensor)
        self._input_count = len(self.values)

    def _copy_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """A later call may change the tensor in place. Views of the same values share one copy."""
        if tensor.is_quantized:
            return tensor.dequantize()
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.dtype == torch.float32
        if not is_plain or tensor.is_nested or not tensor.is_contiguous():
            return tensor.detach().clone()
        place, bits = (tensor.data_ptr(), tensor.numel()), tensor.detach().view(-1).view(torch.int32)
        if place not in self._last_copies or not torch.equal(self._last_copies[place], bits):
            self._last_copies[place] = bits.clone()
        return self._last_copies[place].view(torch.float32).view(tensor.shape)

    def _record_tensor(self, tensor: torch.Tensor, is_alias: bool = False) -> str:
        # Whether a write changes an alias depends on the values, so aliases must not shift the other results' numbers.
        self._result_count += not is_alias
        name = f"{self._names[tensor]}.{self._result_count}" if is_alias else f"{CALL_PREFIX}{self._result_count - 1}"
        self._names[tensor] = name
        if not self.shows:
            return name
        with _without_recording():
            self.values.append((name, self._copy_of(tensor)))
            substitute = self._substitutes.get(name)
            if substitute is not None and substitute.shape == tensor.shape and 0 not in tensor.stride():
                tensor.detach().copy_(substitute)
        return name

    def _next_name(self, function: str) -> str:
        """An exported program makes all its calls in one module, so those after the first are numbered."""
        name = f"{self._scopes[-1][0]}: {function}"
        self._name_counts[name] += 1
        return name if self._name_counts[name] == 1 else f"{name} #{self._name_counts[name]}"

    def _recorded_names(self, arguments: Any) -> list[str]:
        return [self._names[tensor] for tensor in _tensors(arguments) if tensor in self._names]

    def _value_reads(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[str]:
        """The recorded tensors whose values the call uses, as opposed to their sizes."""
        if SHAPED_BY_FIRST.search(name):
            arguments = arguments[1:]
        elif SHAPED_BY_SECOND.search(name):
            arguments = arguments[:1]
        return self._recorded_names((arguments, keywords))

    def _changed_aliases(self, written: torch.Tensor) -> list[torch.Tensor]:
        """The other recorded tensors that a write has changed, as one through a slice or through `.data` does."""
        aliases = [each for each in self._names if each is not written and torch._C._is_alias_of(each, written)]  # type: ignore[attr-defined]
        copies = dict(self.values) if aliases else {}
        return [each for each in aliases if not torch.equal(each, copies[self._names[each]])]

    def _record_call(self, text: str, reads: list[str], result: Any, is_alias: bool = False, **facts: Any) -> None:
        with _without_recording():
            results = [
                self._record_tensor(tensor, is_alias)
                for tensor in _tensors(result)
                if str(tensor.dtype).replace("torch.", "") in TYPES or tensor.is_quantized
            ]
        if results:
            file, line = _source_location()
            from_shapes = self._from_shapes.issuperset(reads)
            if from_shapes:
                self._from_shapes.update(results)
            self._calls.append(
                {
                    "text": f"{self._scopes[-1][0]}: {text}",
                    "file": file,
                    "line": line,
                    "reads": reads,
                    "results": results,
                    "from_shapes": from_shapes,
                    **facts,
                }
            )

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        keywords = kwargs or {}
        name = (resolve_name(func) or getattr(func, "__name__", "call")).replace(".__get__", "")
        call = Call(getattr(func, "__name__", "").partition(".")[0], list(args), dict(keywords))

        scope = self._scopes[-1][0]

        def describe() -> tuple[str, str, tuple[str, int]]:
            text = f"{scope}: {name}({_arguments_text(func, args, keywords)})"
            return self._next_name(call.function), text, _source_location()

        with _without_recording():
            facts = self.weights.before(call, describe)
        result = func(*call.arguments, **call.keywords)
        with _without_recording():
            facts.update(self.weights.after(call, result, bool(facts), not inspect.isfunction(func)))
        if self._recorded_names((args, keywords)) and (_tensors(result) or func is torch.Tensor.__setitem__):
            facts["name"] = facts.get("name") or self._next_name(
                name.split(".")[-1] if name.startswith("torch") else call.function
            )
            made = args[0] if result is None else result
            is_in_place = bool(args) and made is args[0]
            self._record_call(
                f"{name}({_arguments_text(func, args, keywords)})",
                self._value_reads(name, args, keywords),
                made,
                is_view=not is_in_place and _are_views(_tensors(made), _tensors(args)),
                **facts,
            )
            for alias in self._changed_aliases(made) if is_in_place and self.shows and _writes(name) else ():
                reads = self._recorded_names((alias, made))
                self._record_call(f"{name}({_arguments_text(func, args, keywords)})", reads, alias, is_alias=True)
        return result

    def _on_module_exit(self, module: torch.nn.Module, arguments: tuple[Any, ...], result: Any) -> None:
        # A module that made no visible call, such as Identity or one with its own kernel, is recorded as one call.
        if self._scopes[-1][1] == len(self._calls) and (reads := self._recorded_names(arguments)):
            with _without_recording():
                self._record_call(f"{type(module).__name__}({_arguments_text(None, arguments, {})})", reads, result)
        self._scopes.pop()

    @contextmanager
    def recording(self, model: Any) -> Iterator[None]:
        """Records calls inside the context, using hooks on the submodules that are removed on exit."""
        with ExitStack() as stack:
            for name, module in model.named_modules() if isinstance(model, torch.nn.Module) else ():
                if name and not isinstance(module, torch.jit.ScriptModule):
                    scope = re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", f"model.{name}")
                    stack.enter_context(
                        module.register_forward_pre_hook(
                            lambda *_, scope=scope: self._scopes.append((scope, len(self._calls)))
                        )
                    )
                    stack.enter_context(module.register_forward_hook(self._on_module_exit))
            stack.enter_context(self)
            yield

    def results(self, outputs: list[tuple[str, Any]], kept: list[str]) -> list[tuple[str, Any]]:
        """The recorded tensors, then the calls as JSON in a tensor of bytes, for src/execution/call_record.h."""
        sources = {
            name: self._names[value]
            for name, value in outputs
            if isinstance(value, torch.Tensor) and value in self._names
        }
        text = json.dumps({"calls": self._calls, "outputs": sources, "kept": kept})
        wanted = self._wanted | {name for name, _ in self.values[: self._input_count]}
        values = [each for each in self.values if each[0] in wanted or not self._wanted]
        return [*values, (CALLS_OUTPUT, np.frombuffer(text.encode(), np.uint8))]
