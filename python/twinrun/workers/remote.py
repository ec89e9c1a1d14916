"""A worker on another machine. It also takes the model's files, and says what machine it runs on."""

from __future__ import annotations

import faulthandler
import importlib.metadata
import json
import os
import platform
import re
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

from twinrun.workers import file_store
from twinrun.workers.serve import MODULES, Server, import_runtime
from twinrun.workers.stream import StreamChannel
from twinrun.workers.wire import InputError, Request, StageError, Tensor

# Those that decide which kernels and precisions a runtime picks, as in src/data/provenance.cpp.
CPU_FEATURES = "avx2 avx512f avx_vnni avx512_vnni avx512_bf16 avx512_fp16 amx_bf16 asimdhp sve".split()


def _cpu() -> str:
    first = Path("/proc/cpuinfo").read_text(errors="replace").partition("\n\n")[0]
    fields = dict(re.findall(r"^(.*?)\s*: (.*)$", first, re.MULTILINE))
    flags = (fields.get("flags", "") + fields.get("Features", "")).split()
    features = " ".join(each for each in CPU_FEATURES if each in flags)
    name: str = fields.get("model name", "unknown")
    return f"{name} ({features})" if features else name


def _machine() -> dict[str, str]:
    system = os.uname()
    return {
        "host.name": system.nodename,
        "host.system": f"{system.sysname} {system.release} {system.machine}",
        "host.cpu": _cpu(),
        "host.python": platform.python_version(),
    }


def _hash_in_place(name: str) -> str:
    """The hash of a file that was named where it lies, or of the files in such a folder."""
    source, colon, _ = name.rpartition(".py:")
    path = Path(source + ".py" if colon else name)
    try:
        files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
        return " ".join(map(file_store.hash_file, files))
    except OSError as error:
        raise InputError(f"cannot read {path} on {os.uname().nodename}: {error.strerror}") from error


def _plugin(name: str) -> Any:
    for distribution in importlib.metadata.distributions():
        for entry in distribution.entry_points:
            if (entry.group, entry.name) == ("twinrun.backends", name):
                return importlib.import_module("twinrun.workers.plugin_runtime").PluginRuntime(entry.value)
    raise InputError(
        f"there is no back end '{name}' in twinrun, or in a package of {sys.executable} on {os.uname().nodename}. "
        "Install its package there, or name an interpreter that has it with python="
    )


@lru_cache(maxsize=None)
def _runtime(name: str) -> Any:
    if name not in MODULES:
        return _plugin(name)
    try:
        return import_runtime(name)
    except StageError as error:
        advice = "Install it there, or name an interpreter that has it with python="
        raise StageError(
            "start", f"{sys.executable} on {os.uname().nodename} cannot import {name}: {error}. {advice}"
        ) from error


class RemoteServer(Server):
    """Answers the requests of one worker, and those that bring files."""

    def __init__(self, channel: StreamChannel, name: str, work_folder: Path) -> None:
        super().__init__(channel, lambda: _runtime(name), own_process=True)
        self._files = file_store.FileStore(work_folder)

    def _answer(self, request: Request) -> tuple[dict[str, Any], list[Tensor]]:
        if request.type in file_store.REQUESTS:
            self._session = None  # A runtime may have mapped a file that is about to be removed.
            folder = self._files.answer(request)
            return {"text": list(os.fsencode(folder or ""))}, []
        if request.type == "list":
            return {"text": json.dumps(self._files.listing(), ensure_ascii=False).encode(errors="replace").decode()}, []
        if request.type == "remove":
            return {"text": "removed" if self._files.remove(request.text) else "in_use"}, []
        if request.type == "load":
            self._session = None
            self._files.start_load()
        hashes = {f"sha256:{name}": _hash_in_place(name) for name in request.values("in_place")}
        fields, tensors = super()._answer(request)
        if "info" in fields:
            settings = {**fields["info"].get("settings", {}), **_machine(), **hashes}
            fields["info"] = {**fields["info"], "settings": settings}
        return fields, tensors


def main(work_folder: str, name: str, incoming: str, outgoing: str) -> None:
    faulthandler.enable()
    for descriptor in (incoming, outgoing):
        os.set_inheritable(int(descriptor), False)
    server = RemoteServer(StreamChannel(int(incoming), int(outgoing)), name, Path(work_folder))
    while server.serve_one():
        pass
