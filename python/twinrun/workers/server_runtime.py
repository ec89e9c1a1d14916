"""The worker for a model behind an OpenAI-compatible server."""

from __future__ import annotations

import json
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from twinrun.workers.server_api import Api, Continuation
from twinrun.workers.server_http import RefusalError
from twinrun.workers.text import Codec
from twinrun.workers.wire import InputError, Request, Tensor, from_array

INPUTS = [{"name": "input_ids", "dtype": "int64", "shape": [1, -1]}]


def describe() -> dict[str, Any]:
    return {"settings": {"needs": "url="}}


class ServerSession:
    """Gives the log-probabilities of the likeliest tokens after all that it is given, and those tokens."""

    def __init__(self, api: Api, request: Request) -> None:
        self._api, self._request = api, request
        self._takes_ids: bool | None = False if api.ollama_version else None
        # Several checks read the same steps, and a hosted one may cost money.
        self._answers: dict[tuple[int, ...], tuple[dict[int, float], float]] = {}
        version = f"Ollama {api.ollama_version}" if api.ollama_version else str(api.properties.get("build_info", ""))
        self.info = {
            "inputs": INPUTS,
            "settings": {"model": api.model[:200], **({"server": version[:80]} if version else {})},
        }

    @cached_property
    def _tokenizer(self) -> Any:
        if not self._request.option("source"):
            raise InputError(
                f"{self._api.server.name} takes or gives only text. Name the model's tokenizer with --tokenizer"
            )
        return Codec(self._request).tokenizer

    @cached_property
    def _ids_by_text(self) -> dict[str, int]:
        """Leaves out the texts that several tokens have. Only after another token does one keep its first space."""
        tokenizer = self._tokenizer
        before, ids = tokenizer("a", add_special_tokens=False)["input_ids"], sorted(tokenizer.get_vocab().values())
        start = len(tokenizer.decode(before))
        texts = [
            each[start:]
            for each in tokenizer.batch_decode([[*before, each] for each in ids], clean_up_tokenization_spaces=False)
        ]
        counts = Counter(texts)
        return {text: each for text, each in zip(texts, ids) if text and counts[text] == 1 and "\ufffd" not in text}

    def _text_of(self, ids: list[int]) -> str | None:
        """None if no text gives just those tokens."""
        tokenizer = self._tokenizer
        for skipped in range(min(2, len(ids))):
            text: str = tokenizer.decode(ids[skipped:], clean_up_tokenization_spaces=False)
            if tokenizer(text)["input_ids"] == ids:
                return text
        return None

    def _continuation(self, ids: list[int]) -> Continuation | None:
        if self._takes_ids is None:
            try:
                first = self._api.continuation(ids)
            except RefusalError:
                first = None
            self._takes_ids = first is not None and first.read in (None, len(ids))
            if self._takes_ids:
                return first
        prompt = ids if self._takes_ids else self._text_of(ids)
        return None if prompt is None else self._api.continuation(prompt)

    def _listed(self, ids: list[int]) -> tuple[dict[int, float], float]:
        """The tokens that can be told by their ids or texts, and a bound on the log-probability of any other."""
        found = self._continuation(ids)
        if found is None or found.read not in (None, len(ids)):
            return {}, 0
        texts = Counter(each.text for each in found.candidates)
        known = [each for each in found.candidates if each.id is not None or texts[each.text] == 1]
        listed = {
            self._ids_by_text.get(each.text, -1) if each.id is None else each.id: each.log_probability for each in known
        }
        listed = {token: value for token, value in listed.items() if 0 <= token < 2**31}
        return listed, max(listed.values(), default=0) if len(listed) == len(found.candidates) else 0

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        if self._request.option("tokens") != "on":
            raise InputError(
                "a server continues prompts, and takes no tensors. Give a model that generates, and --prompts"
            )
        ids = tuple(inputs[0].array[0].tolist())
        if ids not in self._answers:
            self._answers[ids] = self._listed(list(ids))
        listed, highest = self._answers[ids]
        listed = listed or {-1: 0.0}
        return [
            from_array("logits", np.array([[list(listed.values())]], np.float32)),
            from_array("listed_tokens", np.array([[list(listed)]], np.int64)),
            from_array("highest", np.array([[[highest]]], np.float32)),
        ]


class ServerCodec(Codec):
    """What can be learnt of the server's tokenizer and its template."""

    def __init__(self, api: Api, request: Request) -> None:
        super().__init__(request)
        self._api = api
        files = {name: {"server": api.server.name} for name in ("tokenizer.json", "chat_template.jinja")}
        self.info = {"inputs": INPUTS, "settings": {"files": json.dumps(files), "output": "logits"}}

    @cached_property
    def tokenizer(self) -> Any:
        raise InputError("the reference has no tokenizer, and a server's cannot stand in. Name one with --tokenizer")

    def _count(self, found: Continuation) -> int:
        if found.read is None:
            raise self._api.server.failure("does not say how many tokens it has read")
        return found.read

    def _reading(self, text: str) -> dict[str, Any]:
        if not self._api.properties:
            return {"count": self._count(self._api.continuation(text))}
        tokens = self._api.tokens_of(text)
        return {"ids": [each["id"] for each in tokens], "pieces": [each["piece"] for each in tokens]}

    def _rendered(self, chat: dict[str, Any]) -> dict[str, Any]:
        # Servers add text of their own for tools, and continue an answer that ends a chat.
        if chat["tools"] or not chat["add_generation_prompt"]:
            return {}
        if not self._api.properties:
            return {"hidden": True}
        try:
            reply = self._api.server.ask(
                "/apply-template", {"model": self._api.model, "messages": chat["conversation"]}
            )
        except RefusalError as error:
            return {"refusal": str(error)}
        adds_start = len(self._api.tokens_of("a")) > len(self._api.tokens_of("a", False))
        return {
            "text": str(reply["prompt"]),
            "start": str(self._api.properties.get("bos_token", "")) if adds_start else "",
        }

    def _observed(self, chat: dict[str, Any], text: str, ids: list[int]) -> dict[str, Any]:
        in_chat = self._api.continuation({"messages": chat["conversation"]})
        completed = Continuation([], None)
        for prompt in (text, ids):
            try:
                # A server that puts one more start token before the text has read another prompt.
                if completed.read != len(ids):
                    completed = self._api.continuation(prompt)
            except RefusalError:
                continue
        listed = [in_chat.candidates, completed.candidates if completed.read == len(ids) else []]
        chat_side, completion = ({each.text: each.log_probability for each in side} for side in listed)
        return {"count": self._count(in_chat), "chat": chat_side, "completion": completion}

    def _answer(self, question: str, argument: Any) -> Any:
        if question == "readings":
            return [self._reading(texts[0]) if len(texts) == 1 else {} for texts in argument]
        if question == "rendered":
            return [self._rendered(chat) for chat in argument]
        if question == "observed":
            return self._observed(*argument)
        return {"settings": {}, "only_counts": not self._api.properties} if question == "traits" else None


def load(request: Request) -> ServerSession | ServerCodec:
    return (ServerCodec if request.option("files") else ServerSession)(Api(request), request)
