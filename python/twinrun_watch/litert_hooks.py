"""LiteRT's interpreter, under any of its names, and its CompiledModel. Quantized ports are recorded as real numbers."""

from __future__ import annotations

from functools import wraps
from typing import Any

import numpy as np

from twinrun_watch.calls import Call, folder, model_path, or_own


def _through(call: Call, is_output: bool, name: str, values: Any, port: Any) -> Any:
    """Returns what twinrun has given for the port, in the port's own type, or None."""
    record = call.output if is_output else call.input
    scale, zero = port.get("quantization", (0, 0))
    if not scale or values.dtype.kind not in "iu":
        return record(name, values, False)
    if is_output:
        call.note(precision="int8")
    given = record(name, (values.astype(np.float32) - zero) * np.float32(scale), False)
    limits = np.iinfo(values.dtype)
    return (
        None if given is None else np.clip(np.rint(given / scale) + zero, limits.min, limits.max).astype(values.dtype)
    )


def _watch_interpreter(module: Any) -> None:
    kind = module.Interpreter
    create, real_invoke, real_call = kind.__init__, kind.invoke, module.SignatureRunner.__call__

    @wraps(create)
    def init(interpreter: Any, *arguments: Any, **keywords: Any) -> None:
        create(interpreter, *arguments, **keywords)
        sources = [*arguments[:2], keywords.get("model_path"), keywords.get("model_content")]
        interpreter._twinrun_model = model_path(next(filter(None, sources), None), ".tflite")

    def invoke(interpreter: Any) -> None:
        call = Call("litert", getattr(interpreter, "_twinrun_model", "")) if folder() else None
        for is_output, ports in enumerate([interpreter.get_input_details, interpreter.get_output_details]):
            if is_output:
                real_invoke(interpreter)
            for port in ports() if call else ():
                assert call is not None
                given = _through(call, bool(is_output), port["name"], interpreter.get_tensor(port["index"]), port)
                if given is not None:
                    interpreter.tensor(port["index"])()[...] = given

    def call_signature(runner: Any, **inputs: Any) -> Any:
        if not folder():
            return real_call(runner, **inputs)
        call = Call("litert", getattr(runner._interpreter, "_twinrun_model", ""))

        def passed(is_output: bool, values: dict[str, Any], ports: dict[str, Any]) -> dict[str, Any]:
            return {
                name: or_own(_through(call, is_output, name, np.asarray(each), ports.get(name, {})), each)
                for name, each in values.items()
            }

        outputs = real_call(runner, **passed(False, inputs, runner.get_input_details()))
        return passed(True, outputs, runner.get_output_details())

    kind.__init__, kind.invoke, module.SignatureRunner.__call__ = init, invoke, call_signature


def _watch_compiled(kind: Any) -> None:
    def watch_loader(name: str) -> None:
        real = getattr(kind, name).__func__

        def load(cls: Any, *arguments: Any, **keywords: Any) -> Any:
            model = real(cls, *arguments, **keywords)
            model._twinrun_model = model_path(next(iter([*arguments, *keywords.values()])), ".tflite")
            return model

        setattr(kind, name, classmethod(load))

    def through(record: Any, buffers: Any) -> None:
        for name, buffer in buffers.items() if isinstance(buffers, dict) else (("", each) for each in buffers):
            details = buffer.get_tensor_details()
            values = buffer.read(int(np.prod(details["shape"])), np.dtype(details["dtype"]).type)
            if (given := record(name, values.reshape(details["shape"]), False)) is not None:
                buffer.write(given)

    def watch_run(name: str) -> None:
        real = getattr(kind, name)

        def run(model: Any, *arguments: Any, **keywords: Any) -> Any:
            if not folder():
                return real(model, *arguments, **keywords)
            by_keyword = [keywords[key] for start in ("input", "output") for key in keywords if key.startswith(start)]
            inputs, outputs = [*arguments[1:3], *by_keyword]
            call = Call("litert", getattr(model, "_twinrun_model", ""))
            through(call.input, inputs)
            result = real(model, *arguments, **keywords)
            through(call.output, outputs)
            return result

        setattr(kind, name, run)

    for name in ("from_file", "from_buffer"):
        watch_loader(name)
    for name in ("run_by_index", "run_by_name"):
        watch_run(name)


def watch(module: Any) -> None:
    if hasattr(module, "CompiledModel"):
        _watch_compiled(module.CompiledModel)
    else:
        _watch_interpreter(module)
