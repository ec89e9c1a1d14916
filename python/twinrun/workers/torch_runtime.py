"""The PyTorch worker, which runs models from files, and the caller's own models for the Python API."""

from __future__ import annotations

import inspect
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Dict

import numpy as np
import torch

from twinrun.workers import (
    cuda,
    noise,
    torch_compiled,
    torch_devices,
    torch_loading,
    torch_quantized,
    torch_transformers,
)
from twinrun.workers.token_calls import call_on_tokens
from twinrun.workers.torch_calls import CALL_PREFIX, CALLS_OUTPUT, CallRecorder
from twinrun.workers.torch_mapped import Checkpoint
from twinrun.workers.torch_noise import NoiseMode
from twinrun.workers.torch_state import changed_since, held_tensors, preserved, snapshot
from twinrun.workers.torch_streaming import Stream
from twinrun.workers.trees import flatten, to_wire
from twinrun.workers.weights import SUBSTITUTE_PREFIX, WeightedLayer, substitutes_in
from twinrun.workers.wire import InputError, Request, StageError, Tensor

NARROW_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}

Inputs = Dict[str, torch.Tensor]


def describe() -> dict[str, Any]:
    return {"version": str(torch.__version__), "settings": {"python": sys.executable}}


@contextmanager
def seeded() -> Iterator[None]:
    """Seeds the global random generators, and restores them on exit.

    Every run then draws the same numbers, so a model's own randomness is never mistaken for rounding noise.
    """
    states = np.random.get_state(), random.getstate()  # noqa: NPY002 - models use the global generator
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    try:
        with torch.random.fork_rng(devices):
            torch.default_generator.manual_seed(0)
            if devices:
                torch.cuda.manual_seed_all(0)
            np.random.seed(0)  # noqa: NPY002
            random.seed(0)
            yield
    finally:
        np.random.set_state(states[0])  # noqa: NPY002
        random.setstate(states[1])


def to_torch(tensor: Tensor) -> torch.Tensor:
    if tensor.dtype == "bfloat16":
        return torch.from_numpy(tensor.array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(tensor.array)


def _parameter_names(model: torch_loading.Model, needed_only: bool = False) -> list[str]:
    forward = getattr(model, "forward", model)
    if hasattr(forward, "schema"):
        return [each.name for each in forward.schema.arguments[1:] if not (needed_only and each.has_default_value())]
    try:
        parameters = inspect.signature(forward).parameters.values()
    except (TypeError, ValueError):
        return []
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return [each.name for each in named if not needed_only or each.default is each.empty]


class TorchSession:
    """A PyTorch model that can be run plainly, with rounding noise, or with its calls recorded."""

    def __init__(self, model: torch_loading.Model, request: Request, stream: Stream | None = None) -> None:
        self.model, self._stream = model, stream
        self._owner = getattr(model, "__self__", model)  # The module, if the model is one of its methods.
        modules = list(self._owner.modules()) if isinstance(self._owner, torch.nn.Module) else []
        weights = list(modules[0].parameters()) if modules else []
        self.device = torch.device(request.option("device") or torch_devices.device_of(self._owner))
        self.compilation: torch_compiled.Compilation | None = None
        self._precision = request.option("precision")
        self._mode = request.option("mode")
        self._records_calls = request.option("trace") == "on"
        self._seen_ranges: noise.SeenRanges = {}
        self._weighted: tuple[list[str], list[WeightedLayer]] | None = None
        self._restore_for_noise: Callable[[], None] | None = None
        self._parameters = _parameter_names(model)
        self._needed = _parameter_names(model, needed_only=True)
        # The Python API replaces these two, so that the caller's model gets arguments in the form the caller gave.
        self.prepare_inputs: Callable[[list[Tensor]], Inputs] = self._prepare_inputs
        self.call: Callable[[Inputs], Any] = self._call

        self.info = {
            **describe(),
            "device": str(self.device).upper(),
            "operators": torch_loading.count_operators(model),
        }
        self.info["settings"]["threads"] = str(stream.threads if stream else torch.get_num_threads())
        for name, dtype in NARROW_TYPES.items():
            if any(weight.dtype == dtype for weight in weights):
                self.info["settings"]["weights"] = name
        self.info["settings"].update(torch_quantized.formats_in(modules[0]) if modules else {})
        # PyTorch's settings do not reach into an engine, whose precision the user must state.
        follows_settings = bool(weights) or not torch_devices.holds_engine(self._owner)
        tf32 = follows_settings and (self._precision == "tf32" if self._precision else torch_devices.uses_tf32())
        if self._precision in NARROW_TYPES:
            self.info["precision"] = self._precision
        elif self.device.type == "cuda" and tf32:
            self.info["precision"] = cuda.precision_in_effect("tf32")
        if modules and not isinstance(model, torch_loading.ExportedModel):
            training = any(getattr(module, "training", False) for module in modules)
            self.info["settings"]["mode"] = self._mode or ("train" if training else "eval")
        if isinstance(model, torch.jit.ScriptModule):
            self.info["settings"]["torchscript"] = "yes"
        if isinstance(model, torch_compiled.Package):
            self.call, self.device = model.run, torch.device(model.device)
            self.info["device"], self.info["settings"]["compiled"] = model.device.upper(), "AOTInductor"
        self._decoder: torch_transformers.Decoder | None = None
        if request.option("tokens") == "on" and hasattr(model, "can_generate"):
            self._decoder = self.call = torch_transformers.Decoder(model)
            self.info["settings"].update(self._decoder.settings())
        elif request.option("tokens") == "on" and not isinstance(
            model, (torch_loading.ExportedModel, torch_compiled.Package)
        ):
            self.call = partial(call_on_tokens, model)

    def _prepare_inputs(self, inputs: list[Tensor]) -> Inputs:
        return {tensor.name: to_torch(tensor).to(self.device) for tensor in inputs}

    def _call(self, inputs: Inputs) -> Any:
        # DistilBERT shares BERT's tokenizer, and has no use for its token types.
        if hasattr(self.model, "main_input_name") and "token_type_ids" not in self._parameters:
            inputs = {name: tensor for name, tensor in inputs.items() if name != "token_type_ids"}
        if inputs and set(inputs) <= set(self._parameters):
            if missing := [name for name in self._needed if name not in inputs]:
                raise InputError(
                    f"the model needs '{missing[0]}', and gets only {', '.join(inputs)}. An export drops an input that "
                    "the code takes as a Python number, or never uses. Keep it a tensor and export again, or give it a "
                    "default"
                )
            return self.model(**inputs)
        named = [name for name in inputs if name in self._parameters]
        if any(self._parameters.index(name) != list(inputs).index(name) for name in named):
            raise InputError(
                f"the model takes {', '.join(self._parameters)}, and {', '.join(inputs)} came. "
                "Use its names for all inputs, or give them in its order"
            )
        return self.model(*inputs.values())

    def _configure_numerics(self, stack: ExitStack) -> None:
        # An autocast around the API call would lower the precision without twinrun knowing, and inflate the noise.
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        # PyTorch's fused attention returns zeros at padded positions, and an exported model does not.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        if self._precision in NARROW_TYPES:
            stack.enter_context(torch.autocast(self.device.type, NARROW_TYPES[self._precision]))
        elif self._precision and self.device.type == "cuda":
            stack.enter_context(torch_devices.tf32(self._precision == "tf32"))

    def _run_model(
        self, given: Inputs, rounding: noise.Rounding | None, recorder: CallRecorder | None
    ) -> list[tuple[str, Any]]:
        # A compiler fuses the calls, so its model would show neither their rounding nor their results.
        needs_eager = rounding is not None or recorder is not None
        if needs_eager and isinstance(self.model, torch_compiled.Package):
            raise StageError("run", "AOTInductor's package shows none of its calls; the exported program does")
        if self._stream is not None:
            self._stream.begin_pass(self._owner)
        with ExitStack() as stack:
            stack.enter_context(seeded())
            stack.enter_context(torch.no_grad())
            self._configure_numerics(stack)
            if needs_eager:
                stack.enter_context(torch_compiled.eager())
            # A plain run in eval mode keeps its changes to the model's state, so that twinrun can detect a model whose
            # results depend on earlier runs. Every other kind of run must leave the state as it was.
            if needs_eager or self._mode or self.info["settings"].get("mode") == "train":
                stack.enter_context(preserved(self._owner, self._mode))
            # Noise is the difference between two such runs. Plain runs of the caller's own module go on between them,
            # and what those do to its state is no noise.
            if rounding is not None:
                self._restore_for_noise = self._restore_for_noise or snapshot(self._owner)
                self._restore_for_noise()
            mode = NoiseMode(rounding, self._seen_ranges) if rounding is not None else None
            if mode is not None:
                stack.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
                for tensor in given.values():
                    mode.perturb_input(tensor)
            if recorder is not None:
                recorder.record_inputs(given)
            # Only a plain recorded run is asked what the module keeps.
            is_plain = rounding is None and recorder is not None and recorder.shows and not recorder.has_substitutes
            held = held_tensors(self._owner) if is_plain else None
            with ExitStack() as modes:
                if mode is not None:
                    modes.enter_context(mode)
                if recorder is not None:
                    modes.enter_context(recorder.recording(self._owner))
                result = self.call(given)
            if self.compilation is not None and not needs_eager:
                self.compilation.check_compiled()
            if mode is not None and not mode.saw_arithmetic:
                raise RuntimeError("it computes outside PyTorch, where no noise can be added")
            outputs = list(flatten(result))
            kept = changed_since(self._owner, held) if held is not None else []
            recorded = recorder.results(outputs, kept) if recorder is not None and recorder.shows else []
            # The outputs are copied, since one may be a module's buffer, which is about to be restored.
            return [
                (name, value.clone() if isinstance(value, torch.Tensor) else value) for name, value in outputs
            ] + recorded

    @contextmanager
    def bind(self, inputs: list[Tensor]) -> Iterator[Callable[[], None]]:
        given = self.prepare_inputs(inputs)
        devices = {self.device, *(value.device for value in given.values() if isinstance(value, torch.Tensor))}

        def step() -> None:
            self.call(given)
            torch_devices.wait_for(devices)

        with ExitStack() as stack:
            stack.enter_context(seeded())
            stack.enter_context(torch.no_grad())
            stack.enter_context(preserved(self._owner, self._mode))
            self._configure_numerics(stack)
            # Comparisons turn fused attention off, but timing should measure the path that a user's own runs take.
            torch.backends.mha.set_fastpath_enabled(True)
            yield step
        if self.compilation is not None:
            self.compilation.check_compiled()

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        roundings = [noise.Rounding(*tensor.array.tolist()) for tensor in inputs if tensor.name == noise.NOISE_INPUT]
        substitutes = {tensor.name: to_torch(tensor) for tensor in inputs if tensor.name.startswith(CALL_PREFIX)}
        reserved = (noise.NOISE_INPUT, CALL_PREFIX, CALLS_OUTPUT, SUBSTITUTE_PREFIX)
        given = self.prepare_inputs([each for each in inputs if not each.name.startswith(reserved)])
        other_weights = substitutes_in(inputs)
        asked = [each.array.tobytes().decode().split() for each in inputs if each.name == CALLS_OUTPUT]
        shows = self._records_calls or bool(asked)
        recorder = CallRecorder(substitutes, other_weights, shows, *asked) if shows or other_weights else None
        results = self._run_model(given, roundings[0] if roundings else None, recorder)
        other_weights.clear()  # The list of layers refers to itself, and would keep them.
        return [to_wire(name, value) for name, value in results]

    def run_all(self, runs: list[list[Tensor]]) -> list[list[Tensor]]:
        if self._stream is None:
            return [self.run(inputs) for inputs in runs]
        self._stream.begin_pass(self._owner)
        return self._stream.together([partial(self.run, inputs) for inputs in runs])

    def weights(self, inputs: list[Tensor]) -> list[WeightedLayer]:
        # An encoder and a decoder are told apart by the names of their inputs.
        names = [each.name for each in inputs]
        if self._weighted is None or self._weighted[0] != names:
            recorder = CallRecorder({}, {}, False)
            if not isinstance(self.model, torch_compiled.Package):
                self._run_model(self.prepare_inputs(inputs), None, recorder)
            self._weighted = names, recorder.weights.layers
        return self._weighted[1]

    def step(self, inputs: list[Tensor]) -> list[Tensor]:
        with self._decoder.stepping() if self._decoder is not None else nullcontext():
            return self.run(inputs)

    def reset(self) -> None:
        if self._decoder is not None:
            self._decoder.reset()


def _load_package(request: Request) -> TorchSession:
    for key in ("mode", "weights", "device", "precision"):
        if request.option(key):
            raise InputError(f"{key}= cannot change {request.text}: that was fixed when AOTInductor compiled it")
    return TorchSession(torch_compiled.Package(Path(request.text)), request)


def _load_streamed(request: Request) -> TorchSession:
    folder = Path(request.text)
    stream = Stream(int(request.option("threads") or len(os.sched_getaffinity(0))), request.progress)
    checkpoint = Checkpoint(folder, stream.multiply)
    with seeded():
        model = torch_transformers.load_folder(
            folder, request.option("allow_code") == "on", request.prefixed("setting."), checkpoint
        )
    return TorchSession(model, request, stream)


def load(request: Request) -> TorchSession:
    if request.option("tokens") == "on" and request.option("alone") != "on":
        # A step is hundreds of small products, whose threads spin while they wait for each other. If one of them has
        # to share its core with another side's worker, a step takes over ten times as long.
        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // 2))
    for count in request.values("threads"):
        torch.set_num_threads(int(count))
    for plugin in request.values("plugin"):
        torch.ops.load_library(plugin)  # type: ignore[no-untyped-call]
    if request.option("stream") == "on":
        return _load_streamed(request)
    compiles = request.option("compile") == "on"
    if request.text.endswith(".pt2") and torch_compiled.holds_package(Path(request.text), compiles):
        return _load_package(request)
    with seeded():
        model, ports = torch_loading.load_model(
            request.text, request.option("allow_code") == "on", request.option("device"), request.prefixed("setting.")
        )
    if isinstance(model, torch_loading.ExportedModel) and request.option("mode"):
        raise InputError("mode= cannot change a .pt2 file: its mode was fixed at export")
    if request.option("weights"):
        torch_loading.load_weights(model, Path(request.option("weights")), request.option("allow_code") == "on")
    if request.option("device") and isinstance(model, torch.nn.Module):
        model.to(request.option("device"))
    compilation = torch_compiled.Compilation() if compiles else None
    if compilation is not None and isinstance(model, torch_loading.ExportedModel):
        compilation.apply(model.module)
    elif compilation is not None:
        model = compilation.apply(model)
    session = TorchSession(model, request)
    if compilation is not None:
        session.compilation, session.info["settings"]["compiled"] = compilation, "torch.compile"
    if ports is not None:
        session.info["inputs"] = ports
    return session
