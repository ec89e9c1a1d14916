"""An engine's optimisation profiles, which are the ranges of shapes that it takes."""

from __future__ import annotations

from typing import Dict, NamedTuple

from twinrun.workers.wire import Array, InputError


class Range(NamedTuple):
    """The least, best and greatest shape of an input; or its values, if the input is itself a shape."""

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]
    of_values: bool = False

    def measure(self, array: Array) -> tuple[int, ...]:
        return tuple(array.ravel().tolist()) if self.of_values else array.shape

    def holds(self, array: Array) -> bool:
        sizes = self.measure(array)
        return len(sizes) == len(self.min) and all(self.min[i] <= size <= self.max[i] for i, size in enumerate(sizes))


Profile = Dict[str, Range]


def _distance(profile: Profile, inputs: dict[str, Array]) -> int:
    return sum(
        abs(size - each.opt[i]) for name, each in profile.items() for i, size in enumerate(each.measure(inputs[name]))
    )


def choose_profile(profiles: list[Profile], inputs: dict[str, Array]) -> int:
    """The index of the profile that holds the inputs; of several, that of the one that was tuned nearest to them."""
    fitting = [i for i, profile in enumerate(profiles) if all(profile[name].holds(inputs[name]) for name in profile)]
    if fitting:
        return min(fitting, key=lambda index: _distance(profiles[index], inputs))
    came = ", ".join(f"'{name}' {list(each.measure(inputs[name]))}" for name, each in profiles[0].items())
    taken = "; or ".join(
        ", ".join(f"'{name}' from {list(each.min)} to {list(each.max)}" for name, each in profile.items())
        for profile in profiles
    )
    raise InputError(
        f"no optimisation profile of the engine fits {came}. It takes {taken}. "
        "Give such inputs, or build the engine with wider profiles"
    )
