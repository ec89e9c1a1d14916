"""Loads a PyTorch model from an exported program, a TorchScript file, Python source or a transformers folder."""

from __future__ import annotations

import importlib.util
import os
import pickle
import sys
import zipfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable

import torch

from twinrun.workers import pickles, torch2trt_files
from twinrun.workers.sources import find_in_source
from twinrun.workers.torch_transformers import load_folder
from twinrun.workers.torch_ultralytics import Yolo
from twinrun.workers.wire import InputError, StageError

Model = Callable[..., Any]

# The keys under which training scripts commonly store the weights in a checkpoint.
WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "module", "net")
CHECKPOINT_ADVICE = (
    "Name the code that builds the model: twinrun compare file.py:function --ref torch:weights=CHECKPOINT"
)


def _program_text(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        return b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".json"))


def load_exported(path: Path, device: str = "") -> tuple[Model, list[dict[str, Any]]]:
    """Loads a .pt2 file. Returns it as a module, with the name, type and shape of each tensor input."""
    # The operators of a quantized program are known only once these are imported.
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    if b"torch.ops.torchao" in _program_text(path) and importlib.util.find_spec("torchao"):
        importlib.import_module("torchao")
    program = torch.export.load(path)
    if device:
        # Export writes the device into each call that makes a tensor, where Module.to does not reach.
        program = importlib.import_module("torch.export.passes").move_to_device_pass(program, device)
    ports = []
    for node in program.graph.nodes:
        value = node.meta.get("val")
        is_input = node.op == "placeholder" and node.name in program.graph_signature.user_inputs
        if is_input and isinstance(value, torch.Tensor):
            shape = [size if isinstance(size, int) else -1 for size in value.shape]
            ports.append({"name": node.name, "dtype": str(value.dtype).replace("torch.", ""), "shape": shape})
    module = program.module()

    def call(*tensors: torch.Tensor) -> Any:
        # Arguments that are not tensors were fixed at export, and the signature holds their values.
        given = dict(zip((port["name"] for port in ports), tensors))
        specs = (spec for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT")
        leaves = [given.get(spec.arg.name, getattr(spec.arg, "value", None)) for spec in specs]
        arguments, keywords = program.call_spec.in_spec.unflatten(leaves)
        return module(*arguments, **keywords)

    return ExportedModel(module, call), ports


class ExportedModel(torch.nn.Module):
    """An exported program that takes its tensors as a flat list, however they were nested at export.

    Its train or eval mode was fixed at export, and cannot be changed.
    """

    def __init__(self, module: torch.nn.Module, call: Model) -> None:
        super().__init__()
        self.module = module
        self._call = call

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self._call(*tensors)


def load_torch2trt(path: Path, state: dict[str, Any]) -> Model:
    try:
        module: torch.nn.Module = importlib.import_module("torch2trt").TRTModule()
    except ImportError as error:
        raise StageError(
            "start", f"{path} is a saved torch2trt module, and {error}. The tensorrt back end runs it without torch2trt"
        ) from error
    module.load_state_dict(state)
    return module.eval()


def load_pickled(path: Path, origin: str, allow_code: bool, form: str) -> Model:
    """Loads a whole module, whose class is from the Python module `origin`."""
    is_yolo = origin.startswith("ultralytics.")
    if not allow_code:
        kind = "a checkpoint of Ultralytics" if is_yolo else f"a pickled model, of a class from {origin}"
        raise InputError(f"{path} is {kind}, and loading it runs code. If you trust it, give --allow-code")
    # Ultralytics would otherwise reach for the network as it is imported, and install packages.
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
    sys.path += [str(path.absolute().parent), os.getcwd()]
    try:
        model = pickles.module_in(torch.load(path, map_location="cpu", weights_only=False), torch.nn.Module)
    except (ImportError, AttributeError) as error:
        advice = (
            "Run pip install -U ultralytics" if is_yolo else "Run twinrun in the folder that holds the model's code"
        )
        raise StageError("start", f"{path} needs the code that saved it: {error}. {advice}") from error
    # Ultralytics stores fp16 to save room, and computes in fp32.
    loaded: Model = Yolo(model.float().eval(), form).eval() if is_yolo else model.eval()
    return loaded


def load_script(path: Path, allow_code: bool, form: str) -> Model:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                model: Model = torch.jit.load(str(path), map_location="cpu")  # type: ignore[no-untyped-call]
                return model
    if pickled := pickles.module_in(pickles.outline_of(path), pickles.StandIn):
        return load_pickled(path, pickled.origin, allow_code, form)
    if state := torch2trt_files.read_state(path):
        return load_torch2trt(path, state)
    raise InputError(f"{path} is not TorchScript. If it is a checkpoint, it holds no code. {CHECKPOINT_ADVICE}")


def build_from_source(path: Path, function: str) -> Model:
    build = find_in_source(path, function)
    model: Model = build if isinstance(build, torch.nn.Module) else build()
    if not callable(model):
        raise InputError(f"{function}() returned {type(model).__name__}; it should return a torch.nn.Module")
    return model


def count_operators(model: Model) -> Counter[str]:
    """Counts the operator calls in an exported program, or the leaf modules of any other model, by name."""
    if isinstance(model, ExportedModel) and isinstance(model.module, torch.fx.GraphModule):
        return Counter(str(node.target) for node in model.module.graph.nodes if node.op == "call_function")
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    leaves = (module for module in modules if next(module.children(), None) is None)
    return Counter(getattr(module, "original_name", type(module).__name__) for module in leaves)


def _read_checkpoint(path: Path, allow_code: bool) -> Any:
    if path.suffix == ".safetensors":
        return importlib.import_module("safetensors.torch").load_file(path)
    try:
        return torch2trt_files.read_state(path) or torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError) as error:
        if pickles.outline_of(path) is None:
            raise InputError(
                f"{path} is damaged, or in an old format that may run code. "
                "Save the weights alone: torch.save(model.state_dict(), path)"
            ) from error
        if not allow_code:
            raise InputError(
                f"{path} holds more than weights, and loading it could run code. If you trust it, give --allow-code. "
                "Or save the weights alone: torch.save(model.state_dict(), path)"
            ) from error
    checkpoint = torch.load(path, map_location="cpu", weights_only=False)
    module = pickles.module_in(checkpoint, torch.nn.Module)
    return checkpoint if module is None else module.state_dict()


def load_weights(model: Model, path: Path, allow_code: bool) -> None:
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"weights= needs a torch.nn.Module, and the model is {type(model).__name__}")
    state = _read_checkpoint(path, allow_code)
    for key in WRAPPER_KEYS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping):
        raise InputError(f"{path} holds {type(state).__name__}; a state dict was expected")
    for prefix in ("module.", "_orig_mod."):  # DataParallel and torch.compile add these prefixes.
        if all(key.startswith(prefix) for key in state) and not set(state) & set(model.state_dict()):
            state = {key[len(prefix) :]: value for key, value in state.items()}
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the model: {str(error)[:1000]}") from error
    # A newly built module starts in train mode, and a checkpoint stores no mode, so eval mode has to be set here.
    if not isinstance(model, ExportedModel):
        model.eval()


def load_model(
    path: str, allow_code: bool = False, device: str = "", settings: dict[str, str] | None = None
) -> tuple[Model, list[dict[str, Any]] | None]:
    """Returns the model, and its inputs if the file declares them."""
    if Path(path).is_dir():
        return load_folder(Path(path), allow_code, settings or {}), None
    source, colon, function = path.rpartition(".py:")
    if colon:
        return build_from_source(Path(source + ".py"), function), None
    if path.endswith(".py"):
        return build_from_source(Path(path), ""), None
    if path.endswith(".pt2"):
        return load_exported(Path(path), device)
    return load_script(Path(path), allow_code, (settings or {}).get("form", "")), None
