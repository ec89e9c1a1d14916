"""The llama.cpp worker, which runs GGUF files on the user's own libllama."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Callable

import numpy as np

from twinrun.workers import llamacpp_text
from twinrun.workers.gguf_file import GgufFile
from twinrun.workers.llamacpp_api import POOLING_NONE, POOLING_RANK, EvalCallback, Library, open_library
from twinrun.workers.llamacpp_graph import Graph
from twinrun.workers.llamacpp_trace import WatchedRun
from twinrun.workers.traces import LAYERS_OUTPUT
from twinrun.workers.weights import WeightedLayer
from twinrun.workers.wire import Array, InputError, Request, Tensor, from_array

# llama.cpp fills the whole cache with zeros at once, which takes a megabyte a token in a 7B model. Steps get more room
# than one pass, since a context that grows must read its tokens again.
LEAST_CONTEXT = 256
CONTEXT_OF_STEPS = 512
ALL_LAYERS = 999
PRECISIONS = {"f32": "", "f16": "fp16", "bf16": "bf16", "q8_0": "int8"}
POOLINGS = {"logits": None, "embeddings": POOLING_NONE, "scores": POOLING_RANK}
FROM_TABLE = ("GELU", "GELU_QUICK", "GEGLU", "GEGLU_QUICK")
SWITCH = {"on": True, "off": False}


def describe() -> dict[str, Any]:
    return _description(open_library(""))


def _description(library: Library) -> dict[str, Any]:
    return {"version": library.version(), "device": "CPU", "settings": {"library": str(library.path)}}


def _context_settings(request: Request, file: GgufFile, is_traced: bool) -> dict[str, Any]:
    # Its threads spin while they wait for each other, so one that shares its core with another side stalls them all.
    cores = len(os.sched_getaffinity(0))
    # A cache and flash attention round inside a layer, where no other runtime does. So those are judged by the outputs.
    is_precise = request.option("precision") == "fp32" or is_traced
    cache_type = "f32" if is_precise else request.option("cache_type", "f16")
    # A quantized cache works only with flash attention, which older builds do not turn on by themselves.
    flash = request.option("flash_attention", "" if cache_type in ("f32", "f16", "bf16") else "on")
    return {
        "threads": int(request.option("threads") or (cores if request.option("alone") == "on" else max(cores // 2, 1))),
        "cache_type": cache_type,
        "flash_attention": False if is_precise else SWITCH.get(flash),
        "pooling": POOLINGS[file.output],
    }


class Context:
    """A llama_context that grows with what it has read. With `watch`, that is asked about each node."""

    def __init__(self, library: Library, model: int, settings: dict[str, Any], purpose: str) -> None:
        self._library, self._model, self._settings = library, model, settings
        self.watch: Callable[[int, bool], bool] = lambda *_: False
        self._callback = EvalCallback(self._on_node) if purpose in ("watched", "traced") else None
        self._failure: Exception | None = None
        self._read: list[int] = []
        self._length = CONTEXT_OF_STEPS if purpose == "steps" else LEAST_CONTEXT
        self.address = library.open_context(model, self._length, settings, self._callback)

    def _on_node(self, address: int, is_question: bool, _: int) -> bool:
        try:
            return self._failure is None and self.watch(address, is_question)
        except Exception as error:  # It cannot pass through llama.cpp.
            self._failure = error
            return False

    def close(self) -> None:
        self._library.llama_free(self.address)
        self.address, self.watch = 0, lambda *_: False

    def clear(self) -> None:
        self._read = []
        if memory := self._library.llama_get_memory(self.address):
            self._library.llama_memory_clear(memory, False)

    def decode(self, tokens: Array, gives_all: bool) -> None:
        if len(self._read) + len(tokens) > self._length:
            self._length = 1 << (len(self._read) + len(tokens)).bit_length()
            self._library.llama_free(self.address)
            self.address = 0
            self.address = self._library.open_context(self._model, self._length, self._settings, self._callback)
            if self._read:
                self._library.decode(self.address, np.array(self._read, np.int32), False)
        self._failure = None
        self._library.decode(self.address, np.ascontiguousarray(tokens, np.int32), gives_all)
        self._read += tokens.tolist()
        if self._failure is not None:
            raise self._failure


class LlamaSession:
    def __init__(self, library: Library, file: GgufFile, request: Request) -> None:
        self._library, self._file = library, file
        self._contexts: dict[str, Context] = {}
        self._graphs: dict[tuple[int, str], Graph] = {}
        self._traces = request.option("trace") == "on"
        self._settings = _context_settings(request, file, self._traces)
        self._traced_settings = _context_settings(request, file, True)
        self._model = 0
        layers = request.option("gpu_layers")
        if layers and not layers.isdecimal():
            raise InputError(f"llamacpp has gpu_layers={layers}; it takes a number of layers, from 0")
        # llama.cpp rearranges integer weights for the processor's kernels, and would hold the mapped file beside them.
        maps = not any(each.format.startswith("int") for each in file.tensors.values())
        self._model = library.load_model(file.path, min(int(layers), ALL_LAYERS) if layers else None, maps=maps)
        devices, offloaded = library.devices(), library.logged(r"offloaded (\d+/\d+) layers")
        if not devices and int(layers or 0) > 0:
            raise RuntimeError(
                f"llamacpp has gpu_layers={layers}, and {library.path} finds no device, so all of the model would run "
                "on the CPU. Name a build for your GPU with lib=, or leave out gpu_layers="
            )
        if library.llama_model_has_encoder(self._model) and library.llama_model_has_decoder(self._model):
            raise InputError(f"{file.path} has an encoder and a decoder, and twinrun runs GGUF models with only one")
        self._vocabulary = library.llama_vocab_n_tokens(library.llama_model_get_vocab(self._model))
        self._context("traced" if self._traces else "steps")
        flash = library.logged(r"flash_attn += (\w+)")
        settings = {
            **_description(library)["settings"],
            **file.formats(self._has_fp16_table),
            "architecture": file.architecture,
            "cache_type": self._settings["cache_type"],
            "flash_attention": flash,
            "threads": str(self._settings["threads"]),
            **({"gpu_layers": offloaded} if devices else {}),
        }
        self.info = {
            **_description(library),
            "settings": settings,
            "inputs": llamacpp_text.inputs_of(file),
            "operators": file.type_counts(),
        }
        on_device, _, total = offloaded.partition("/")
        is_offloaded = bool(devices) and on_device != "0"
        if is_offloaded:
            share = "" if on_device == total else f" with {on_device} of {total} layers"
            self.info["device"] = " and ".join(devices) + share
        # Flash attention computes in fp16, whatever the cache's type. So do a device's matrix products, and no setting
        # stops that. An encoder has no cache.
        of_cache = PRECISIONS.get(self._settings["cache_type"], "int4") if file.output == "logits" else ""
        if precision := of_cache or ("fp16" if is_offloaded or flash not in ("0", "disabled") else ""):
            self.info["precision"] = precision

    def __del__(self) -> None:
        for context in self._contexts.values():
            context.close()
        if self._model:
            self._library.llama_model_free(self._model)

    def _has_fp16_table(self) -> bool:
        """ggml looks GELU up in a table of fp16, whatever the options are."""
        return any(node.operator in FROM_TABLE for node in self._graph_for(np.zeros(2, np.int32)).nodes)

    def _context(self, purpose: str) -> Context:
        """Steps have one of their own, whose cache no other run disturbs. Of the others, only the last is kept."""
        if purpose not in self._contexts:
            for other in set(self._contexts) - {"steps"}:
                self._contexts.pop(other).close()
            settings = self._traced_settings if purpose == "traced" else self._settings
            self._contexts[purpose] = Context(self._library, self._model, settings, purpose)
        return self._contexts[purpose]

    def _checked(self, tokens: Array) -> Array:
        if not tokens.size or tokens.min() < 0 or tokens.max() >= self._vocabulary:
            came = f"the tokens {tokens.min()} to {tokens.max()}" if tokens.size else "no token"
            raise InputError(
                f"{self._file.path} knows {self._vocabulary} tokens, and got {came}. Use its own tokenizer"
            )
        return tokens

    def _results(self, context: Context, places: range) -> Array:
        library = self._library
        if self._file.output == "scores":
            count = library.llama_model_n_cls_out(self._model) if library.has("llama_model_n_cls_out") else 1
            return np.ctypeslib.as_array(library.llama_get_embeddings_seq(context.address, 0), [count]).copy()
        is_logits = self._file.output == "logits"
        row_at = library.llama_get_logits_ith if is_logits else library.llama_get_embeddings_ith
        width = self._vocabulary if is_logits else library.llama_model_n_embd(self._model)
        return np.stack([np.ctypeslib.as_array(row_at(context.address, place), [width]) for place in places])

    def _graph_for(self, tokens: Array, traces: bool = False) -> Graph:
        purpose = "traced" if traces or self._traces else "watched"
        if (len(tokens), purpose) not in self._graphs:
            graph, context = Graph(self._library, self._file), self._context(purpose)

            def add(address: int, is_question: bool) -> bool:
                if is_question:
                    graph.add(address)
                return not is_question

            context.watch = add
            context.clear()
            context.decode(tokens, True)
            if not graph.nodes:
                raise self._library.refusal("it never calls cb_eval")
            self._graphs[len(tokens), purpose] = graph
        return self._graphs[len(tokens), purpose]

    def _one_pass(self, tokens: Array, extras: list[Tensor]) -> tuple[Array, list[Tensor]]:
        traces = self._traces or any(each.name == LAYERS_OUTPUT for each in extras)
        context, watched = self._context("traced" if traces else "watched" if extras else "passes"), None
        if traces or extras:
            only_reads = all(each.name == LAYERS_OUTPUT for each in extras)
            graph = Graph(self._library, self._file) if only_reads else self._graph_for(tokens, traces)
            watched = WatchedRun(self._library, self._file, graph, extras, traces)
            context.watch = watched.watch
        context.clear()
        context.decode(tokens, True)
        inner = watched.trace(llamacpp_text.output_of(self._file)) if watched and traces else []
        results = self._results(context, range(len(tokens)))
        if traces and not self._traces:
            # Its cache and its copies take half a gigabyte in a 7B model, which the reference's traces need now.
            self._contexts.pop("traced").close()
        return results, inner

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        """llama.cpp has no padding, so each row runs alone, without it. The inner tensors are the first row's."""
        given = {each.name: each.array for each in inputs}
        ids = given["input_ids"]
        extras = [each for each in inputs if each.name.startswith("twinrun.")]
        rows, inner = [], []
        for tokens, is_real in zip(ids, given.get("attention_mask", np.ones_like(ids)) != 0):
            results, tensors = self._one_pass(self._checked(tokens[is_real]), extras)
            inner.append(tensors)
            rows.append(np.zeros((len(tokens), results.shape[1]), np.float32) if results.ndim == 2 else results)
            if results.ndim == 2:
                rows[-1][is_real] = results
        return [from_array(llamacpp_text.output_of(self._file), np.stack(rows)), *inner[0]]

    def step(self, inputs: list[Tensor]) -> list[Tensor]:
        context = self._context("steps")
        context.decode(self._checked(inputs[0].array[0]), False)
        return [from_array("logits", self._results(context, range(-1, 0))[None])]

    def reset(self) -> None:
        self._context("steps").clear()

    def weights(self, _: list[Tensor]) -> list[WeightedLayer]:
        return self._graph_for(np.zeros(2, np.int32)).weighted_layers()


def load(request: Request) -> LlamaSession | llamacpp_text.GgufCodec:
    if Path(request.text).suffix.lower() != ".gguf":
        raise InputError(f"llamacpp runs .gguf files, and {request.text} came. Give the converted model second")
    library = open_library(request.option("lib"))
    file = GgufFile(library, Path(request.text))
    return (
        llamacpp_text.GgufCodec(library, file, request)
        if request.option("files")
        else LlamaSession(library, file, request)
    )
