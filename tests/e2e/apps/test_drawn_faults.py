"""Recipes and faults are drawn at random. Whether a fault has any effect is found out here, without twinrun."""

import os
from pathlib import Path

import numpy as np
import pytest

import programs
import twinrun as api
from programs import FILTERS, IMAGENET, USUAL, causes

pytestmark = pytest.mark.slow

SEED, DRAWS = int(os.environ.get("TWINRUN_SEED", "0")), 60
SCALES = [{"mean": 0, "std": 255}, {"mean": 127.5, "std": 127.5}, {"mean": 0, "std": 1}, IMAGENET]


def settings_of(key, values):
    return [{key: each} for each in values]


# A recipe takes one value from each of the first lists. A fault takes another value from one list.
RECIPES = [
    ("input_channel_order", settings_of("channels", ["rgb", "bgr"])),
    ("input_geometry", settings_of("fit", ["stretch", "letterbox", "corner", "crop"])),
    ("input_geometry", settings_of("pad", [114, 0])),
    ("input_geometry", settings_of("exif", [True, False])),
    ("input_resize", settings_of("filter", FILTERS)),
    ("input_scale", SCALES),
    ("score_threshold", settings_of("threshold", [0.3, 0.5, 0.7])),
    ("nms", settings_of("iou", [0.3, 0.45, 0.6])),
]
MISTAKES = [
    ("input_layout", settings_of("reshape", [True])),
    ("nms", [{"across": True}, {"corners": True}]),
    ("scale_offset", settings_of("shift", [-0.5, 0.5])),
    ("activation", settings_of("sigmoid_twice", [True])),
]


def has_effect(kind, recipe, faulty, fault):
    """Before the network, on what the app feeds. After it, on what the app makes of the reference's outputs."""
    for path in Path("photos").iterdir():
        without = faulty | {key: recipe[key] for key in fault}
        if kind.startswith("input"):
            level = 1 / np.max(faulty["std"])
            if np.abs(programs.prepare(path, faulty)[0] - programs.prepare(path, without)[0]).max() > 2 * level:
                return True
        else:
            tensor, place = programs.prepare(path, recipe)
            maps = programs.maps_of(tensor, recipe)[0]
            if not np.array_equal(programs.decode(maps, place, faulty), programs.decode(maps, place, without)):
                return True
    return False


def draw(number):
    random = np.random.default_rng([SEED, number])
    recipe = USUAL | {"clip": number % 2 == 1}
    for _, values in RECIPES:
        recipe |= values[random.integers(len(values))]
    faults = []
    for index in random.choice(len(RECIPES + MISTAKES), random.integers(0, 4), replace=False):
        kind, values = (RECIPES + MISTAKES)[index]
        others = [each for each in values if recipe | each != recipe]
        faults.append((kind, others[random.integers(len(others))]))
    faulty = recipe | {key: value for _, fault in faults for key, value in fault.items()}
    faulty["in_floats"] = bool(random.integers(2)) and "cubic" not in faulty["filter"]
    return recipe, faulty, faults


def test_the_faults_are_named_exactly_and_no_false_cause_is():
    programs.save_detector()
    programs.save_photos(count=6)
    inexact = []
    for number in range(DRAWS):
        recipe, faulty, faults = draw(number)
        expected = sorted({kind for kind, fault in faults if has_effect(kind, recipe, faulty, fault)})
        result = api.apps(programs.detector(**recipe), programs.detector(**faulty), inputs="photos", format="xyxy")
        story = f"draw {number}: {faults} in {recipe}\n{result}"
        assert set(causes(result)) <= {kind for kind, _ in faults}, story
        assert result.verdict == ("mismatch" if expected else "match"), story
        inexact += [story] if not set(expected) <= set(causes(result)) else []
    print(f"{DRAWS - len(inexact)} of {DRAWS} are named exactly", *inexact, sep="\n")
    assert len(inexact) <= 0.05 * DRAWS, "\n".join(inexact)
