"""ncnn. A Mat has no batch axis, so each is recorded with one, as the ncnn back end takes it."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from twinrun_watch.calls import Call, folder, model_path

# By the ids of the nets and the extractors. Making one sets its entry, so an id that is used again does no harm.
_models: dict[int, str] = {}
_open_calls: dict[int, Call] = {}
_thread = threading.local()


def watch(ncnn: Any) -> None:
    real_load, real_create = ncnn.Net.load_param, ncnn.Net.create_extractor
    real_input, real_extract = ncnn.Extractor.input, ncnn.Extractor.extract

    def through(record: Any, name: Any, mat: Any) -> Any:
        given = record(str(name), np.array(mat)[None])
        return mat if given is None else ncnn.Mat(given[0]).clone()

    def load_param(net: Any, *arguments: Any, **keywords: Any) -> Any:
        _models[id(net)] = model_path(next(iter([*arguments, *keywords.values()])), "")
        return real_load(net, *arguments, **keywords)

    def create_extractor(net: Any) -> Any:
        extractor = real_create(net)
        _thread.model = _models[id(extractor)] = _models.get(id(net), "")
        _thread.is_new = True
        return extractor

    def feed(extractor: Any, name: Any, mat: Any) -> Any:
        if not folder():
            return real_input(extractor, name, mat)
        # `with` may hand out a copy of the extractor that this thread made last.
        if getattr(_thread, "is_new", False) or id(extractor) not in _open_calls:
            model = _thread.model if getattr(_thread, "is_new", False) else _models.get(id(extractor), "")
            _open_calls[id(extractor)], _thread.is_new = Call("ncnn", model), False
        return real_input(extractor, name, through(_open_calls[id(extractor)].input, name, mat))

    def extract(extractor: Any, name: Any, *arguments: Any, **keywords: Any) -> Any:
        result = real_extract(extractor, name, *arguments, **keywords)
        call = _open_calls.get(id(extractor)) if folder() else None
        if call is not None and isinstance(result, tuple) and result[0] == 0:
            return 0, through(call.output, name, result[1])
        if call is not None and result == 0:
            mat = keywords.get("feat") or arguments[0]
            if (given := through(call.output, name, mat)) is not mat:
                mat.clone_from(given)
        return result

    ncnn.Net.load_param, ncnn.Net.create_extractor = load_param, create_extractor
    ncnn.Extractor.input, ncnn.Extractor.extract = feed, extract
