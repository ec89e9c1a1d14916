"""The functions that run and compare models. docs/api.md describes them."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinrun.live import LiveObjects
from twinrun.options import InspectOptions, Options, PathLike, Reports, texts_as_file, to_flags
from twinrun.program import execute
from twinrun.results import InputError, Result
from twinrun.samples import Samples

if TYPE_CHECKING:
    from typing_extensions import Unpack

Model = PathLike | Callable[..., Any]


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike))


def _run_command(job: str, sides: Mapping[str, Model | None], inputs: Any, options: Mapping[str, Any]) -> Result:
    """Runs one command. `sides` holds its models, each under the option that selects its back end, such as "ref"."""
    flags = dict(options)
    with tempfile.TemporaryDirectory(prefix="twinrun-") as folder:
        scratch = Path(folder)
        samples = None if inputs is None or _is_path(inputs) else Samples(inputs, scratch / "samples")
        flags["inputs"] = inputs if samples is None else scratch / "samples"
        if flags.get("prompts") is not None and not _is_path(flags["prompts"]):
            if not flags["prompts"]:
                raise InputError("prompts= is empty; give a list of texts, or the path of a file")
            flags["prompts"] = texts_as_file(flags["prompts"], scratch / "prompts")
        live = LiveObjects(samples)
        models = []
        for key, model in sides.items():
            if isinstance(model, (str, os.PathLike)):
                models.append(os.fspath(model))
            elif callable(model):
                if flags.get(key):
                    raise InputError(
                        f"{key}= names a back end, and that side is a live {type(model).__name__}, which runs by itself"
                    )
                name = getattr(model, "__name__", type(model).__name__).replace('"', "")
                models.append(f"{name} ({'test' if key == 'test' else 'live'})")
                flags[key] = live.add(model, scratch)
            elif model is not None:
                raise InputError(f"a model is {type(model).__name__}; give a path, a torch.nn.Module or any callable")
        try:
            return execute([job, *to_flags(flags), *(["--", *models] if models else [])], scratch, live)
        except InputError as error:
            problem, about_files, _ = str(error).partition(" Save the arrays")
            if samples is None or not about_files:
                raise
            advice = "A tuple is one sample by position, a dict one by name, and a list holds several samples."
            raise InputError(f"{problem} {advice}") from None


def _two_sides(model: Model, test_model: Model | None, options: Options) -> dict[str, Model | None]:
    if test_model is None and not _is_path(model) and "model=" not in str(options.get("test", "")):
        raise InputError("a live model needs a second one to be compared with, such as the path of its export")
    return {"ref": model, "test": test_model}


def compare(model: Model, test_model: Model | None = None, *, inputs: Any = None, **options: Unpack[Options]) -> Result:
    """Does `test_model` give the answers of `model`? Either may be a path, a torch.nn.Module or any callable."""
    return _run_command("compare", _two_sides(model, test_model, options), inputs, options)


def locate(
    model: Model,
    test_model: Model | None = None,
    *,
    inputs: Any = None,
    repro: PathLike | None = None,
    **options: Unpack[Options],
) -> Result:
    """Compares as `compare` does, and on a mismatch names the calls or nodes that are at fault."""
    return _run_command("locate", _two_sides(model, test_model, options), inputs, {**options, "repro": repro})


def fix(
    model: Model,
    test_model: PathLike | None = None,
    *,
    output: PathLike,
    inputs: Any = None,
    repro: PathLike | None = None,
    bench: bool = True,
    **options: Unpack[Options],
) -> Result:
    """Repairs an ONNX model, and writes it to `output` if the repair is proved."""
    flags = {**options, "output": output, "repro": repro, "no_bench": not bench}
    return _run_command("fix", _two_sides(model, test_model, options), inputs, flags)


def bisect(
    model: Model,
    test_model: PathLike | None = None,
    *,
    inputs: Any = None,
    from_: str | None = None,
    to: str | None = None,
    repro: PathLike | None = None,
    **options: Unpack[Options],
) -> Result:
    """Finds the two releases of the test side's runtime between which the verdict changes, as `json["change"]`."""
    flags = {**options, "from": from_, "to": to, "repro": repro}
    return _run_command("bisect", _two_sides(model, test_model, options), inputs, flags)


def run(
    model: Model,
    *,
    save: PathLike,
    inputs: Any = None,
    on: str | None = None,
    noise: bool = True,
    **options: Unpack[Options],
) -> Result:
    """Records a run in the folder `save`, for `diff`."""
    return _run_command("run", {"on": model}, inputs, {**options, "save": save, "on": on, "no_noise": not noise})


def diff(reference: PathLike, other: PathLike, **options: Unpack[Options]) -> Result:
    """Compares two recordings, or files of tensors."""
    return _run_command("diff", {"reference": reference, "other": other}, None, options)


def inspect(model: PathLike, **options: Unpack[InspectOptions]) -> Result:
    """Describes a model. Its inputs, outputs, operators and precision are in the result's `json`."""
    return _run_command("inspect", {"model": model}, None, options)


def backends(**options: Unpack[Reports]) -> Result:
    """Lists the back ends, and whether each is available, in the result's `json`."""
    return _run_command("backends", {}, None, options)
