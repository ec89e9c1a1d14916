"""Prints the names and signatures of TensorRT's real bindings as JSON. usage: describe_bindings.py MODULE"""

import importlib
import json
import re
import sys


def signatures(name, member):
    """For each overload that pybind11 documents, the types of its parameters and how many of them have no default."""
    found = []
    for parameters in re.findall(rf"^(?:\d+\. )?{name}\((.*)\) -> ", member.__doc__ or "", re.MULTILINE):
        parts = [part for part in re.split(r"(?:^|, )(?=\w+: )", parameters) if part and not part.startswith("self: ")]
        types = [re.sub(r"[\w.:]*[.:](?=\w)", "", part.partition(": ")[2].partition(" = ")[0]) for part in parts]
        found.append({"types": types, "required": sum(" = " not in part for part in parts)})
    return found


def describe(name, value):
    if hasattr(value, "__members__"):
        return {"values": {key: int(each) for key, each in value.__members__.items()}}
    if isinstance(value, type):
        names = [key for key in dir(value) if not key.startswith("_") or key == "__init__"]
        return {"members": {key: describe(key, getattr(value, key)) for key in names if key != name}}
    return {"signatures": signatures(name, value)} if callable(value) else {}


module = importlib.import_module(sys.argv[1])
names = [name for name in dir(module) if not name.startswith("_")]
print(json.dumps({name: describe(name, getattr(module, name)) for name in names}))
