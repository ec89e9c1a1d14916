"""Holds the double to the real bindings of one release, as describe_bindings.py has described them.

A class that is marked with `like` loses the members that the release lacks, and each call is checked against the real
signatures. So the worker fails on the double where it would fail with AttributeError or TypeError on TensorRT.
"""

import enum
import importlib
import json
import os
from functools import wraps
from pathlib import Path
from types import SimpleNamespace

API = json.loads(Path(os.environ["DOUBLE_BINDINGS"]).read_text())
VERSION = os.environ["DOUBLE_VERSION"]
IS_8 = VERSION.startswith("8.")
# The double's public members, by the name of the real class.
IMITATED = {}


def record(**fields):
    """Tells the test what the worker did."""
    with open(os.environ["DOUBLE_LOG"], "a") as log:
        print(json.dumps(fields), file=log)


def _fits(kind, value):
    if kind in ("Dims", "tuple", "list") or kind.startswith(("List[", "Sequence[")):
        return isinstance(value, (tuple, list)) and all(type(each) is int for each in value)
    plain = {"str": str, "int": int, "SupportsInt": int, "buffer": (bytes, bytearray), "Buffer": (bytes, bytearray)}
    if kind in plain:
        return isinstance(value, plain[kind])
    return kind in ("capsule", "CapsuleType") or any(base.__name__ == kind for base in type(value).__mro__)


def checked(described, function, skipped=0):
    def call(*arguments):
        given = arguments[skipped:]
        for each in described["signatures"]:
            if each["required"] <= len(given) <= len(each["types"]) and all(map(_fits, each["types"], given)):
                return function(*arguments)
        raise TypeError(f"{function.__name__}{given} fits none of {described['signatures']}")

    return wraps(function, updated=())(call)


def like(cls):
    """The double of the real class of the same name."""
    members = API[cls.__name__]["members"]
    IMITATED[cls.__name__] = {name: callable(value) for name, value in vars(cls).items() if name[0] != "_"}
    for name, value in list(vars(cls).items()):
        if name[0] != "_" and name not in members:
            delattr(cls, name)
        elif callable(value) and members.get(name, {}).get("signatures"):
            setattr(cls, name, checked(members[name], value, skipped=1))

    def set_attribute(self, name, value):
        if name[0] != "_" and name not in members:
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}'")
        object.__setattr__(self, name, value)

    cls.__setattr__ = set_attribute
    return cls


def _enum(name, described):
    """Its values convert to int, and are no ints themselves, as with pybind11."""
    return enum.Enum(name, described["values"], type=type("Base", (), {"__int__": lambda self: self.value}))


def _make_types():
    made = {name: _enum(name, each) for name, each in API.items() if "values" in each}
    made.update({name: type(name, (), {}) for name in ("ILogger", "IOutputAllocator", "IProfiler")})
    made["ILogger"].Severity = _enum("Severity", API["ILogger"]["members"]["Severity"])
    return SimpleNamespace(**made)


trt = importlib.import_module("tensorrt_rtx_bindings") if VERSION.startswith("1.") else _make_types()


def public_types():
    return vars(trt)
