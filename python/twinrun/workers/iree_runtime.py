"""The IREE worker, which compiles an ONNX model or loads a .vmfb file, and runs it."""

from __future__ import annotations

import importlib.metadata
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import iree.runtime
import numpy as np

from twinrun.workers.wire import Array, InputError, Request, StageError, Tensor, from_array, to_array

OLDEST_OPSET = 17  # IREE's importer needs older models to be converted to this opset.
DEVICES = {"llvm-cpu": "local-task", "vmvx": "local-task", "vulkan": "vulkan", "cuda": "cuda", "hip": "hip"}


def describe() -> dict[str, Any]:
    return {"version": importlib.metadata.version("iree-base-runtime"), "settings": {"python": sys.executable}}


def compiler_flags(request: Request) -> list[str]:
    target, given = request.option("target", "llvm-cpu"), request.values("flag")
    # By default IREE silently computes float64 in float32.
    own = ["--iree-input-demote-f64-to-f32=false"]
    names_target = any(re.match(r"--iree-hal-target-(backends=|device=(?!local$))", flag) for flag in given)
    if not names_target and DEVICES.get(target) == "local-task":
        own += ["--iree-hal-target-device=local", f"--iree-hal-local-target-device-backends={target}"]
        own += ["--iree-llvmcpu-target-cpu=host"] * (target == "llvm-cpu")
    elif not names_target:
        own += [f"--iree-hal-target-device={target}"]
    return [flag for flag in own if not any(other.startswith(flag.partition("=")[0] + "=") for other in given)] + given


def _run_tool(stage: str, module: str, *arguments: str | Path) -> None:
    # Importing onnx first loads a conda environment's C++ library. IREE alone would load the system's older one.
    start = f"import onnx, runpy; runpy.run_module('{module}', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", start, *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        print(done.stderr[-3000:], file=sys.stderr)
        lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
        raise StageError(
            stage, f"IREE's {stage} failed: " + next((line for line in lines if "error:" in line), lines[-1])[:600]
        )


def _compile(path: Path, opset: int, flags: list[str]) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        imported, compiled = Path(scratch, "model.mlir"), Path(scratch, "model.vmfb")
        upgrade = ["--opset-version", str(OLDEST_OPSET)] if opset < OLDEST_OPSET else []
        _run_tool("import", "iree.compiler.tools.import_onnx", path, *upgrade, "-o", imported)
        _run_tool("compile", "iree.compiler.tools.scripts.iree_compile", imported, *flags, "-o", compiled)
        return compiled.read_bytes()


def _cpu_identity() -> list[str]:
    """The CPU's model and features, for the cache key: code compiled for `host` may not run on another CPU."""
    return re.findall(r"^(?:model name|flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:2]


def _device_name(uri: str) -> str:
    if uri.startswith("local"):
        return "CPU"
    driver, _, path = uri.partition("?")[0].partition("://")
    devices = iree.runtime.get_driver(driver).query_available_devices()
    named = [each for place, each in enumerate(devices) if path in (each["path"], str(place))]
    return f"{uri} ({' or '.join(each['name'] for each in named or devices)})"


def _to_host(result: Any, device: Any) -> Array:
    if not hasattr(result, "to_host"):
        return np.array(result)
    try:
        return np.array(result.to_host())
    except ValueError as error:
        if "could not import host allocation" not in str(error):
            raise
    # IREE 3.14 hands a Vulkan device NumPy's memory, which is not aligned as the device needs. So it gets its own.
    view, runtime = result._buffer_view, iree.runtime
    staging = device.allocator.allocate_buffer(
        memory_type=int(runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE),
        allowed_usage=int(runtime.BufferUsage.TRANSFER_TARGET | runtime.BufferUsage.MAPPING_SCOPED),
        allocation_size=view.get_buffer().byte_length(),
    )
    semaphore = device.create_semaphore(0)
    start, end = (runtime.HalFence.create_at(semaphore, each) for each in (0, 1))
    device.queue_copy(view.get_buffer(), staging, wait_semaphores=start, signal_semaphores=end)
    end.wait()
    return np.array(staging.map().asarray(view.shape, result.dtype))


class IreeSession:
    """A compiled IREE module, loaded on a device."""

    def __init__(self, request: Request) -> None:
        path, target = Path(request.text), request.option("target", "llvm-cpu")
        device = request.option("device", DEVICES.get(target, target))
        self._device = iree.runtime.get_device(device)
        self.info = {**describe(), "device": _device_name(device)}
        self._outputs: list[tuple[str, Any]] = []
        binary = path.read_bytes() if path.suffix == ".vmfb" else self._build(path, request)
        config = iree.runtime.Config(device=self._device)
        module = iree.runtime.VmModule.copy_buffer(config.vm_instance, binary)
        names = [name for name in module.function_names if not name.startswith("__") and "$" not in name]
        name = request.option("function", names[0] if len(names) == 1 else "main")
        if name not in names:
            raise InputError(f"{path} has no function '{name}'; name one of {', '.join(names)} with function=")
        self._function = iree.runtime.load_vm_module(module, config)[name]

    def _build(self, path: Path, request: Request) -> bytes:
        # These are imported here so that a machine that only runs .vmfb files does not need onnx.
        import onnx

        from twinrun.workers import compiled_cache

        model = onnx.load(path, load_external_data=False)
        types = [value.type.tensor_type.elem_type for value in model.graph.output]
        self._outputs = [
            (value.name, onnx.helper.tensor_dtype_to_np_dtype(code or 1))
            for value, code in zip(model.graph.output, types)
        ]
        opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), OLDEST_OPSET)
        flags = compiler_flags(request)
        self.info["settings"]["flags"] = " ".join(flags)
        if request.option("cache") == "off":
            return _compile(path, opset, flags)
        build_settings = ["iree", importlib.metadata.version("iree-base-compiler"), flags, _cpu_identity()]
        binary, cached = compiled_cache.fetch(
            compiled_cache.model_files(path), build_settings, lambda: _compile(path, opset, flags)
        )
        self.info["settings"]["cached"] = str(cached).lower()
        return binary

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        results = self._function(*map(to_array, inputs))
        outputs = []
        for index, result in enumerate(results if isinstance(results, (tuple, list)) else [results]):
            array = _to_host(result, self._device)
            name, dtype = self._outputs[index] if self._outputs else (f"output_{index}", array.dtype)
            # IREE's integer types do not say whether they are signed, so the ONNX output's type decides.
            is_signless = array.dtype.kind in "iu" and array.dtype.itemsize == dtype.itemsize
            outputs.append(from_array(name, array.view(dtype) if is_signless else array))
        return outputs


def load(request: Request) -> IreeSession:
    return IreeSession(request)
