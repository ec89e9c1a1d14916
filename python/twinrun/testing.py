"""An assertion for use in test suites."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from twinrun.jobs import Model, compare
from twinrun.results import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from twinrun.options import Options


def assert_match(
    model: Model, test_model: Model | None = None, *, inputs: Any = None, **options: Unpack[Options]
) -> Result:
    """Raises AssertionError with the readable report unless the verdict is "match". Takes what `compare` takes."""
    __tracebackhide__ = True  # This makes pytest show the caller's line in place of this function.
    result = compare(model, test_model, inputs=inputs, **options)
    if result.verdict != "match":
        raise AssertionError(result.report)
    return result
