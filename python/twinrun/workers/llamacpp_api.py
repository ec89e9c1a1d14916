"""Finds the user's libllama, and calls it whatever its build."""

from __future__ import annotations

import ctypes
import importlib.util
import re
import shutil
import struct
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.workers.wire import Array, StageError

POOLING_NONE, POOLING_RANK = 0, 4
LOG_ERROR = 4
USUAL_THREADS = 4
NO_DEVICES = c_void_p()  # A list that a null ends.
MINUS_ONE = struct.unpack("i", struct.pack("f", -1))[0]


class Params(ctypes.Structure):
    """Room for a struct of parameters. It travels in memory, so a function takes no notice of the bytes after it."""

    _fields_ = (("words", c_int32 * 128),)

    def put_flag(self, word: int, index: int, value: bool) -> None:
        ctypes.memset(ctypes.addressof(self) + 4 * word + index, value, 1)


class Batch(ctypes.Structure):
    _fields_ = (("n_tokens", c_int32), *((name, c_void_p) for name in "token embd pos n_seq_id seq_id logits".split()))


class GgmlTensor(ctypes.Structure):
    _fields_ = (
        ("type", c_int32),
        ("buffer", c_void_p),
        ("ne", c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int32),
        ("op_params", c_int32 * 16),
        ("flags", c_int32),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
        ("name", ctypes.c_char * 64),
    )


class TypeTraits(ctypes.Structure):
    _fields_ = (
        ("type_name", c_char_p),
        ("blck_size", c_int64),
        ("blck_size_interleave", c_int64),
        ("type_size", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)),
    )


class GgufParams(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("context", POINTER(c_void_p)))


LogCallback = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
EvalCallback = ctypes.CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)

# Each function's result, and then its arguments.
TYPES = {
    "-": None,
    "p": c_void_p,
    "s": c_char_p,
    "i": c_int32,
    "l": c_int64,
    "b": c_bool,
    "P": Params,
    "B": Batch,
    "G": GgufParams,
    "F": POINTER(c_float),
    "L": LogCallback,
}
SIGNATURES = {
    "llama_log_set": "-Lp",
    "llama_backend_init": "-",
    "llama_version": "s",
    "llama_model_default_params": "P",
    "llama_context_default_params": "P",
    "llama_model_load_from_file": "psP",
    "llama_init_from_model": "ppP",
    "llama_batch_get_one": "Bpi",
    "llama_decode": "ipB",
    "llama_get_logits_ith": "Fpi",
    "llama_get_embeddings_ith": "Fpi",
    "llama_get_embeddings_seq": "Fpi",
    "llama_memory_clear": "-pb",
    "llama_tokenize": "ipsipibb",
    "llama_detokenize": "ippipibb",
    "llama_vocab_get_text": "spi",
    "llama_vocab_is_eog": "bpi",
    "ggml_backend_reg_count": "l",
    "ggml_backend_load_all_from_path": "-s",
    "ggml_backend_tensor_get": "-ppll",
    "ggml_backend_tensor_set": "-ppll",
    "ggml_get_tensor": "pps",
    "ggml_get_type_traits": "pi",
    "ggml_is_quantized": "bi",
    "ggml_type_size": "li",
    "ggml_nbytes": "lp",
    "ggml_op_desc": "sp",
    "ggml_op_name": "si",
    "ggml_type_name": "si",
    "ggml_version": "s",
    "gguf_init_from_file": "psG",
    **dict.fromkeys("llama_model_free llama_free ggml_free gguf_free".split(), "-p"),
    **dict.fromkeys("llama_model_get_vocab llama_get_memory ggml_get_name".split(), "pp"),
    **dict.fromkeys("llama_n_ctx llama_n_ubatch llama_n_threads llama_pooling_type llama_model_n_embd".split(), "ip"),
    **dict.fromkeys("llama_vocab_n_tokens llama_vocab_bos llama_vocab_eos llama_vocab_sep".split(), "ip"),
    **dict.fromkeys("llama_vocab_get_add_bos llama_vocab_get_add_eos llama_vocab_get_add_sep".split(), "bp"),
    **dict.fromkeys("llama_model_has_encoder llama_model_has_decoder ggml_is_contiguous".split(), "bp"),
    **dict.fromkeys("gguf_get_n_kv gguf_get_n_tensors gguf_get_data_offset".split(), "lp"),
    **dict.fromkeys("gguf_get_key gguf_get_val_str gguf_get_tensor_name".split(), "spl"),
    **dict.fromkeys("gguf_get_kv_type gguf_get_arr_type gguf_get_tensor_type".split(), "ipl"),
    **dict.fromkeys("gguf_get_arr_n gguf_get_tensor_offset gguf_get_tensor_size".split(), "lpl"),
    **dict.fromkeys("gguf_get_val_data gguf_get_arr_data".split(), "ppl"),
    "gguf_get_arr_str": "spll",
    "llama_model_n_cls_out": "ip",
}


def _library_in(*folders: Path) -> Path | None:
    places = (folder / inner for folder in folders for inner in (".", "lib", "lib64", "bin"))
    return next((found for place in places for found in sorted(place.glob("libllama.so*"))), None)


def find_library(named: str) -> Path:
    if named:
        found = Path(named) if Path(named).is_file() else _library_in(Path(named))
        advice = f"lib={named} is neither a library nor a folder that holds libllama.so"
    elif server := shutil.which("llama-server"):
        # To go on to another place would test another build than the user's.
        found = _library_in(*list(Path(server).resolve().parents)[:2])
        advice = f"{server} has no libllama.so beside it. Build with BUILD_SHARED_LIBS=ON, or name one with lib="
    else:
        package = importlib.util.find_spec("llama_cpp")
        found = _library_in(Path(package.origin).parent) if package and package.origin else None
        advice = "libllama was not found. Put llama-server on the PATH, install llama-cpp-python, or name it with lib="
    if found is None:
        raise StageError("start", advice)
    return found.resolve()


class Library:
    """Its attributes are libllama's and ggml's functions.

    Builds put new fields in the middle of their structs, and most do not say which build they are. So each field is
    found by the defaults around it, and what was set is read back. A build for which either fails is refused.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log: list[tuple[int, str]] = []
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise StageError("start", f"cannot load {path}: {error}") from error
        self._logger = LogCallback(lambda level, text, _: self.log.append((level, text.decode(errors="replace"))))
        self.llama_log_set(self._logger, None)
        if self.ggml_backend_reg_count() == 0:
            for folder in (path.parent, path.parent.parent / "bin"):
                self.ggml_backend_load_all_from_path(bytes(folder))
        self.llama_backend_init()
        self._find_context_fields(list(self.llama_context_default_params().words))

    def __getattr__(self, name: str) -> Any:
        if name not in SIGNATURES:
            raise AttributeError(name)
        if not self.has(name):
            raise self.refusal(f"it has no {name}")
        function = getattr(self._library, name)
        function.restype, *function.argtypes = (TYPES[each] for each in SIGNATURES[name])
        setattr(self, name, function)
        return function

    def has(self, name: str) -> bool:
        return hasattr(self._library, name)

    def refusal(self, reason: str) -> StageError:
        advice = "Use a build from June 2025 or later, and if it is one, test it as llama-server with server:url="
        return StageError("start", f"twinrun cannot drive {self.path}: {reason}. {advice}")

    def errors(self) -> str:
        return " ".join(text.strip() for level, text in self.log if level == LOG_ERROR)[:600] or "it gives no reason"

    def logged(self, pattern: str) -> str:
        found = re.search(pattern, "".join(text for _, text in self.log))
        return found[1] if found else ""

    def devices(self) -> list[str]:
        """Those that the last model was loaded on, each with its description."""
        lines = re.findall(r"using device (.+?)(?: - \d+ MiB free)?\n", "".join(text for _, text in self.log))
        return [re.sub(r" \((unknown id|[0-9a-f:.]+)\)$", "", line) for line in lines]

    def version(self) -> str:
        if self.has("llama_version"):
            return str(self.llama_version().decode())
        return f"with ggml {self.ggml_version().decode()}" if self.has("ggml_version") else "of an unknown build"

    def _find_context_fields(self, words: list[int]) -> None:
        try:
            self._threads = words.index(USUAL_THREADS)
            self._choices = words.index(-1, self._threads)
            floats = words.index(0, self._choices)
        except ValueError:
            raise self.refusal("its llama_context_params is laid out in a way that is not known") from None
        self._has_flash_choice = floats - self._choices == 4
        self._callback = floats + 8 + floats % 2
        is_known = (
            words[:4] == [512, 2048, 512, 1]
            and words[self._threads + 1] == USUAL_THREADS
            and words[self._choices : floats] in ([-1] * 3, [-1] * 4)
            and words[floats + 2] == words[floats + 7] == MINUS_ONE
            and words[self._callback : self._callback + 10] == [0, 0, 0, 0, 1, 1, 0, 0, 0, 0]
            and struct.pack("i", words[self._callback + 10])[:2] == b"\0\1"
        )
        if not is_known:
            raise self.refusal("its llama_context_params is laid out in a way that is not known")

    def load_model(
        self, path: Path, gpu_layers: int | None = None, vocabulary_only: bool = False, maps: bool = True
    ) -> int:
        params = self.llama_model_default_params()
        words = list(params.words)
        # Two pointers, the layers, the split mode, a few more numbers, four pointers, and then the flags.
        flags = 16
        if words[:4] != [0] * 4 or words[4] not in (-1, 0, 999) or words[5] != 1 or any(words[8:flags]):
            raise self.refusal("its llama_model_params is laid out in a way that is not known")
        if gpu_layers is not None:
            params.words[4] = gpu_layers
        if gpu_layers == 0:
            # With no layer on a device, llama.cpp would still run the products of a long prompt there.
            ctypes.memmove(ctypes.addressof(params), ctypes.byref(ctypes.pointer(NO_DEVICES)), 8)
        params.put_flag(flags, 0, vocabulary_only)
        if not maps:
            params.put_flag(flags, 1, False)
        self.log.clear()
        model: int = self.llama_model_load_from_file(bytes(path), params)
        if not model:
            raise StageError("load", f"llama.cpp cannot load {path}: {self.errors()}")
        if not maps and self.logged(r"\(mmap = (\w+)") != "false":
            # In this build that flag means something else.
            self.llama_model_free(model)
            return self.load_model(path, gpu_layers, vocabulary_only)
        return model

    def open_context(self, model: int, length: int, settings: dict[str, Any], callback: Any = None) -> int:
        """`settings` has `threads`, `cache_type`, `flash_attention` and `pooling`. None leaves the build's default."""
        params = self.llama_context_default_params()
        words = params.words
        # A callback must see all tokens in one graph, and so must a model that attends to later ones.
        in_one_graph = callback is not None or settings["pooling"] is not None
        words[:3] = [length, length, length if in_one_graph else min(length, words[2])]
        words[self._threads : self._threads + 2] = [settings["threads"]] * 2
        if settings["pooling"] is not None:
            words[self._choices + 1] = settings["pooling"]
            params.put_flag(self._callback + 10, 0, True)
        if settings["flash_attention"] is not None and self._has_flash_choice:
            words[self._choices + 3] = settings["flash_attention"]
        elif settings["flash_attention"] is not None:
            params.put_flag(self._callback + 10, 2, settings["flash_attention"])
        if callback is not None:
            ctypes.memmove(ctypes.addressof(params) + 4 * self._callback, ctypes.byref(callback), 8)
        words[self._callback + 4 : self._callback + 6] = [self._type_named(settings["cache_type"])] * 2
        self.log.clear()
        context: int = self.llama_init_from_model(model, params)
        if not context:
            raise StageError("load", f"llama.cpp cannot make a context with those options: {self.errors()}")
        self._read_back(context, length, settings)
        return context

    def _type_named(self, name: str) -> int:
        return next(code for code in range(31) if self.ggml_type_name(code) == name.encode())

    def _read_back(self, context: int, length: int, settings: dict[str, Any]) -> None:
        flash = self.logged(r"flash_attn += (\w+)")
        is_as_set = (
            self.llama_n_ctx(context) >= length
            and self.llama_n_threads(context) == settings["threads"]
            and settings["pooling"] in (None, self.llama_pooling_type(context))
            and self.logged(r"\bK \((\w+)\)") in ("", settings["cache_type"])
            and (settings["flash_attention"] is not False or flash in ("", "0", "disabled"))
        )
        if not is_as_set:
            raise self.refusal("a context does not have the settings that it was given")

    def tensor_at(self, address: int) -> GgmlTensor:
        if self.ggml_get_name(address) != address + GgmlTensor.name.offset:
            raise self.refusal("its ggml_tensor is laid out in a way that is not known")
        return GgmlTensor.from_address(address)

    def type_traits(self, code: int) -> TypeTraits:
        traits = TypeTraits.from_address(self.ggml_get_type_traits(code))
        if (traits.type_size, traits.is_quantized) != (self.ggml_type_size(code), self.ggml_is_quantized(code)):
            raise self.refusal("its ggml_type_traits is laid out in a way that is not known")
        return traits

    def decode(self, context: int, tokens: Array, gives_all: bool) -> None:
        """Reads the tokens on top of the context's cache."""
        batch = self.llama_batch_get_one(tokens.ctypes.data, len(tokens))
        if (batch.n_tokens, batch.token, batch.logits) != (len(tokens), tokens.ctypes.data, None):
            raise self.refusal("its llama_batch is laid out in a way that is not known")
        wanted = np.ones(len(tokens), np.int8)
        batch.logits = wanted.ctypes.data if gives_all else None
        self.log.clear()
        if status := self.llama_decode(context, batch):
            raise StageError("run", f"llama_decode ends with {status}: {self.errors()}")


@lru_cache(maxsize=None)
def open_library(named: str) -> Library:
    return Library(find_library(named))
