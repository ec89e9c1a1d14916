"""The functions that work on a dataset: eval and quantize. docs/datasets.md and docs/quantize.md give their options."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from twinrun.jobs import Model
from twinrun.live import LiveObjects
from twinrun.options import EvalOptions, PathLike, QuantizeOptions, texts_as_file, to_flags
from twinrun.program import execute
from twinrun.results import Result
from twinrun.workers.trees import to_wire

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _as_file(arrays: Any, stem: Path) -> PathLike | None:
    if arrays is None or isinstance(arrays, (str, os.PathLike)):
        return arrays
    if isinstance(arrays, Mapping):
        named: dict[str, Any] = {name: to_wire(name, value).array for name, value in arrays.items()}
        np.savez(stem, **named)
        return stem.with_suffix(".npz")
    np.save(stem, to_wire(stem.name, arrays).array)
    return stem.with_suffix(".npy")


def _to_json(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()


def dataset_flags(config: Any, options: dict[str, Any], scratch: Path, live: LiveObjects) -> list[str]:
    """Builds the command line, and removes from `options` the keywords that need converting, such as arrays."""
    settings = dict(config) if isinstance(config, Mapping) else {}
    settings.update({key: options.pop(key) for key in ("preprocess", "decode") if key in options})
    settings.update(options.pop("set", {}))
    settings = {key: live.add(value, scratch) if callable(value) else value for key, value in settings.items()}
    if isinstance(options.get("data"), (list, tuple)) and all(isinstance(each, str) for each in options["data"]):
        options["data"] = texts_as_file(options["data"], scratch / "texts")
        if not isinstance(options.get("labels"), (str, os.PathLike, type(None))):
            labels = "".join(f"{label}\n" for label in np.asarray(options["labels"]).tolist())
            options["labels"] = scratch / "labels.txt"
            options["labels"].write_text(labels, encoding="utf-8")
    flags = to_flags({key: _as_file(options.pop(key, None), scratch / key) for key in ("data", "labels")})
    flags += [f"--set={json.dumps(settings, default=_to_json, ensure_ascii=False)}"] if settings else []
    return [*flags, *to_flags(options), *(["--", os.fspath(config)] if isinstance(config, (str, os.PathLike)) else [])]


def eval(
    config: Model | Mapping[str, Any] | None = None,
    *,
    on: str | Callable[..., Any] | Sequence[str | Callable[..., Any]] = (),
    **options: Unpack[EvalOptions],
) -> Result:
    """Measures accuracy on a dataset, on each back end, module or callable in `on`.

    `config` is either a configuration (a path or a dict) or a model.
    """
    with tempfile.TemporaryDirectory(prefix="twinrun-") as folder:
        scratch, live = Path(folder), LiveObjects(None)
        targets = [*([config] if callable(config) else []), *([on] if isinstance(on, str) or callable(on) else on)]
        specs = [each if isinstance(each, str) else live.add(each, scratch) + ",model=live" for each in targets]
        return execute(["eval", *dataset_flags(config, {**options, "on": specs}, scratch, live)], scratch, live)


def quantize(
    config: PathLike | Mapping[str, Any] | None = None,
    output: PathLike | None = None,
    **options: Unpack[QuantizeOptions],
) -> Result:
    """Quantizes a model, and writes the result to `output`.

    `config` is either a configuration (a path or a dict) or an ONNX model.
    """
    with tempfile.TemporaryDirectory(prefix="twinrun-") as folder:
        scratch, live = Path(folder), LiveObjects(None)
        return execute(
            ["quantize", *dataset_flags(config, {**options, "output": output}, scratch, live)], scratch, live
        )
