"""The interface for a back end in a package of your own, which names its Backend in the group `twinrun.backends`.

twinrun runs it in a worker process. docs/backends.md has an example.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping

from numpy.typing import NDArray

from twinrun.workers.wire import InputError

__all__ = ["Arrays", "Backend", "Input", "InputError", "Model", "Source"]

Arrays = Mapping[str, "NDArray[Any]"]


@dataclass(frozen=True)
class Input:
    """An input that a model declares. `dtype` is NumPy's name of its type, and a dynamic axis has the size -1."""

    name: str
    dtype: str
    shape: Sequence[int]


@dataclass(frozen=True)
class Source:
    """What to load. The names are those of an ONNX model, in order, and are empty for any other file."""

    path: Path
    options: Mapping[str, str]
    input_names: Sequence[str]
    output_names: Sequence[str]


class Model(ABC):
    """A loaded model. Its attributes say what it really uses, and go into the result."""

    device: str = "CPU"
    #: fp32, tf32, fp16, bf16 or int8, if the runtime does not keep to the model's own types. The verdict depends on it.
    precision: str | None = None
    #: For a file other than ONNX. With them twinrun can make samples, and converts those of the other side.
    inputs: Sequence[Input] | None = None

    @abstractmethod
    def run(self, inputs: Arrays) -> Arrays:
        """Returns the outputs by name. Those whose names begin with `twinrun.layer.` are intermediate tensors."""


class Backend(ABC):
    """A runtime. It is made with no arguments, and may load many models, one after the other."""

    #: The runtime's release.
    version: str = "unknown"
    #: Whether it loads any ONNX model. `locate` then runs parts of a model on it.
    takes_onnx: bool = False
    #: The keys of its options, each with the values that it takes, or with none if it takes any.
    options: Mapping[str, Sequence[str]] = {}
    #: The key and value that stop it from lowering the precision.
    full_precision: tuple[str, str] | None = None
    #: The key and value that turn off its optimiser.
    no_optimizer: tuple[str, str] | None = None

    @abstractmethod
    def load(self, source: Source) -> Model:
        """Loads a model. Raise InputError for a mistake of the user's; any other exception is the runtime's failure."""
