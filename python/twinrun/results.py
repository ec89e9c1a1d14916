"""The results and errors of the API.

A result holds a command's JSON, and offers the most used fields as attributes. docs/results.md describes all fields.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

Record = TypeVar("Record", "Cause", "Culprit", "Layer")


@dataclass(frozen=True)
class Source:
    """A call in a PyTorch model, and the line of code that makes it."""

    call: str
    file: str
    line: int


@dataclass(frozen=True)
class Cause:
    """An explanation of a mismatch, with the evidence for it and what to do."""

    kind: str
    evidence: str
    advice: str
    outputs: list[str]
    node: str


@dataclass(frozen=True)
class Culprit:
    """The nodes that `locate` found to be at fault."""

    kind: str
    nodes: list[str]
    descriptions: list[str]
    detail: str
    right_side: str
    repro: str
    source: Source | None


@dataclass(frozen=True)
class Layer:
    """One row of a layer-by-layer comparison."""

    description: str
    status: str
    node: str
    nodes: list[str]
    source: Source | None


def _read(kind: type[Record], json: dict[str, Any]) -> Record:
    values = {each.name: json[each.name] for each in fields(kind)}
    if values.get("source"):
        values["source"] = Source(**values["source"])
    return kind(**values)


@dataclass(frozen=True)
class Comparison:
    """The outcome of comparing one tested back end with the reference."""

    verdict: str
    scope: str
    headline: str
    causes: list[Cause]
    culprits: list[Culprit]
    layers: list[Layer] = field(repr=False)
    json: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Result:
    """The outcome of a command. `report` is the text that it prints; `verdict` is None if it gives no verdict."""

    verdict: str | None
    exit_status: int
    comparisons: list[Comparison]
    report: str = field(repr=False)
    json: dict[str, Any] = field(repr=False)

    @property
    def metrics(self) -> list[dict[str, float]]:
        """The metrics by name: one dict for each set of predictions in `score`, or for each back end in `eval`."""
        return [{name: float(value) for name, value in each["metrics"].items()} for each in self.json["results"]]

    def __str__(self) -> str:
        return self.report

    def __bool__(self) -> bool:
        """True only on exit status 0, so that `assert twinrun.compare(...)` fails on a mismatch."""
        return self.exit_status == 0


def read_result(json: dict[str, Any], exit_status: int, report: str) -> Result:
    comparisons = [
        Comparison(
            each["verdict"],
            each["scope"],
            each["headline"],
            [_read(Cause, cause) for cause in each["causes"]],
            [_read(Culprit, culprit) for culprit in each["culprits"]],
            [_read(Layer, layer) for layer in each["layers"]],
            each,
        )
        for each in json.get("comparisons", [])
    ]
    return Result(json.get("verdict"), exit_status, comparisons, report, json)


class TwinrunError(Exception):
    """The base class of the errors that twinrun raises."""


class InputError(TwinrunError, ValueError):
    """Bad usage or input: the command's exit status 2."""


class BackendError(TwinrunError):
    """A runtime is missing or has failed, in a command that has no verdict to report that in."""
