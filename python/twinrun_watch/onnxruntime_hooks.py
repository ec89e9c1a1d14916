"""ONNX Runtime's Python package, which has the runtime linked in."""

from __future__ import annotations

import ctypes
from functools import wraps
from typing import Any

import numpy as np

from twinrun_watch.calls import Call, folder, model_path, or_own


def _array_of(value: Any) -> Any:
    """None for a value that is no tensor."""
    if hasattr(value, "is_tensor"):
        return value.numpy() if value.is_tensor() and value.data_type() != "tensor(string)" else None
    return np.asarray(value) if isinstance(value, list) else value


def _through(record: Any, name: str, value: Any) -> Any:
    is_array = isinstance(value, np.ndarray)
    given = record(name, _array_of(value), is_array)
    if given is not None and hasattr(value, "update_inplace"):
        value.update_inplace(given)
        return value
    return or_own(given, value)


def _begin(session: Any, feed: Any) -> tuple[Call, dict[str, Any]]:
    """Records the inputs in the model's order, and returns those to run on."""
    if not hasattr(session, "_twinrun_model") or not session._twinrun_model.startswith("/"):
        session._twinrun_model = model_path(getattr(session, "_model_bytes", None), ".onnx")
    call = Call("onnxruntime", session._twinrun_model or model_path(getattr(session, "_model_path", None), ""))
    order = {port.name: place for place, port in enumerate(session.get_inputs())}
    names = sorted(feed, key=lambda name: order.get(name, len(order)))
    return call, {name: _through(call.input, name, feed[name]) for name in names}


def _end(call: Call, session: Any, names: Any, outputs: list[Any]) -> list[Any]:
    names = names or [port.name for port in session.get_outputs()]
    return [_through(call.output, name, value) for name, value in zip(names, outputs)]


def _watch_session(session_class: Any) -> None:
    create, run, run_with_values = session_class.__init__, session_class.run, session_class.run_with_ort_values

    def recorded(real: Any, session: Any, names: Any, feed: Any, options: Any) -> Any:
        if not folder():
            return real(session, names, feed, options)
        call, feed = _begin(session, feed)
        return _end(call, session, names, real(session, names, feed, options))

    # The path is noted at once, since the program may change its folder later.
    @wraps(create)
    def init(session: Any, *arguments: Any, **keywords: Any) -> None:
        create(session, *arguments, **keywords)
        session._twinrun_model = model_path(getattr(session, "_model_path", None), "")

    session_class.__init__ = init
    session_class.run = lambda self, output_names, input_feed, run_options=None: recorded(
        run, self, output_names, input_feed, run_options
    )
    session_class.run_with_ort_values = lambda self, output_names, input_dict_ort_values, run_options=None: recorded(
        run_with_values, self, output_names, input_dict_ort_values, run_options
    )
    if real_async := getattr(session_class, "run_async", None):

        def run_async(session: Any, output_names: Any, input_feed: Any, callback: Any, *rest: Any, **more: Any) -> Any:
            if not folder():
                return real_async(session, output_names, input_feed, callback, *rest, **more)
            call, feed = _begin(session, input_feed)

            # It holds the inputs, which the runtime reads without a copy.
            def ended(outputs: Any, user_data: Any, error: str, _: Any = feed) -> Any:
                return callback(outputs if error else _end(call, session, output_names, outputs), user_data, error)

            return real_async(session, output_names, feed, ended, *rest, **more)

        session_class.run_async = run_async


def _array_at(device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int) -> Any:
    if device_type != "cpu" or isinstance(element_type, int):
        return None
    size = int(np.prod(shape)) * np.dtype(element_type).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(buffer_ptr), element_type).reshape(shape)


def _watch_bindings(session_class: Any, binding_class: Any) -> None:
    """Programs bind a buffer once and fill it for each run, so it is read only then."""

    def bound(binding: Any, kind: str) -> dict[str, Any]:
        return vars(binding).setdefault(f"_twinrun_{kind}", {})  # type: ignore[no-any-return]

    def note(method: str, kind: str, value_of: Any) -> None:
        real = getattr(binding_class, method)

        def bind(binding: Any, name: str, *arguments: Any, **keywords: Any) -> Any:
            bound(binding, kind)[name] = value_of(*arguments, **keywords)
            return real(binding, name, *arguments, **keywords)

        setattr(binding_class, method, bind)

    def note_clearing(kind: str) -> None:
        real = getattr(binding_class, f"clear_binding_{kind}")

        def clear(binding: Any) -> None:
            bound(binding, kind).clear()
            real(binding)

        setattr(binding_class, f"clear_binding_{kind}", clear)

    note("bind_cpu_input", "inputs", lambda arr_on_cpu: arr_on_cpu)
    note("bind_ortvalue_input", "inputs", lambda ortvalue: ortvalue)
    note("bind_input", "inputs", _array_at)
    for method in ("bind_output", "bind_ortvalue_output"):
        note(method, "outputs", lambda *_, **__: None)
    for kind in ("inputs", "outputs"):
        note_clearing(kind)
    real_run = session_class.run_with_iobinding

    def run(session: Any, iobinding: Any, run_options: Any = None) -> Any:
        if not folder():
            return real_run(session, iobinding, run_options)
        own = dict(bound(iobinding, "inputs"))
        call, feed = _begin(session, own)
        replaced = [name for name in own if feed[name] is not own[name]]
        for name in replaced:
            iobinding.bind_cpu_input(name, feed[name])
        real_run(session, iobinding, run_options)
        for name in replaced:
            iobinding.bind_cpu_input(name, own[name])
        _end(call, session, list(bound(iobinding, "outputs")), iobinding.get_outputs())
        return None

    session_class.run_with_iobinding = run


def watch(onnxruntime: Any) -> None:
    _watch_session(onnxruntime.InferenceSession)
    _watch_bindings(onnxruntime.InferenceSession, onnxruntime.IOBinding)
