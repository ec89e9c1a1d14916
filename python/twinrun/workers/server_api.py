"""The requests of OpenAI's interface that twinrun makes, and the dialects in which servers answer them."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

from twinrun.workers.server_http import RefusalError, Server
from twinrun.workers.wire import InputError, Request

# Servers limit how many they list, and refuse to be asked for more.
LISTED_COUNTS = (100, 20, 5, 1)
# Where a probability is zero in float32, servers write a huge negative number in place of its logarithm.
LEAST_LOG_PROBABILITY = -80


class Candidate(NamedTuple):
    id: int | None
    text: str
    log_probability: float


class Continuation(NamedTuple):
    """The likeliest next tokens. `read` is the number of tokens that the server has read."""

    candidates: list[Candidate]
    read: int | None


def _candidates_in(listed: Any) -> list[Candidate]:
    if isinstance(listed, dict) and "content" not in listed:  # The first form of completions.
        pairs = (listed.get("top_logprobs") or [None])[0] or dict(zip(listed["tokens"], listed["token_logprobs"]))
        entries = [{"token": token, "logprob": value} for token, value in pairs.items()]
    else:
        steps = listed["content"] if isinstance(listed, dict) else listed
        entries = (steps[0].get("top_logprobs") or steps[:1]) if steps else []
    found = [
        Candidate(None if each.get("id") is None else int(each["id"]), str(each["token"]), float(each["logprob"]))
        for each in entries
        if each["logprob"] is not None
    ]
    return [each for each in found if math.isnan(each.log_probability) or each.log_probability > LEAST_LOG_PROBABILITY]


class Api:
    def __init__(self, request: Request) -> None:
        self.server = Server(request)
        self.model = request.option("model") or self._only_model()
        self._counts = list(LISTED_COUNTS)

    def _only_model(self) -> str:
        reply = self.server.ask("models")
        listed = reply.get("data")
        if not isinstance(listed, list) or not all(isinstance(each, dict) and "id" in each for each in listed):
            raise self.server.failure(
                "lists no models, as an OpenAI-compatible server does. Does url= end in /v1?", reply
            )
        if len(listed) != 1:
            names = [str(each["id"])[:60] for each in listed[:8]]
            raise InputError(f"{self.server.name} has the models {names}. Name one with model=")
        return str(listed[0]["id"])

    @cached_property
    def properties(self) -> dict[str, Any]:
        """Empty unless it is llama-server."""
        reply = self.server.offered("/props")
        return reply if "default_generation_settings" in reply else {}

    @cached_property
    def ollama_version(self) -> str:
        return "" if self.properties else str(self.server.offered("/api/version").get("version", ""))

    def tokens_of(self, text: str, add_special: bool = True) -> list[dict[str, Any]]:
        """With `id` and `piece`. Only llama-server tells."""
        body = {"model": self.model, "content": text, "add_special": add_special, "with_pieces": True}
        return list(self.server.ask("/tokenize", body)["tokens"])

    @cached_property
    def _sampling(self) -> dict[str, Any]:
        # Some servers report the probabilities after the temperature. llama-server reports none if it picks a part of a
        # character, and its bias changes only what it picks.
        bias = {"logit_bias": [[self.tokens_of("a", False)[-1]["id"], 100]]} if self.properties else {}
        return {"model": self.model, "max_tokens": 1, "temperature": 1, "top_p": 1, "seed": 0, **bias}

    def _request(self, prompt: Any, count: int) -> tuple[str, dict[str, Any]]:
        if isinstance(prompt, dict):
            return "chat/completions", {**self._sampling, **prompt, "logprobs": True, "top_logprobs": count}
        if not self.ollama_version:
            return "completions", {**self._sampling, "prompt": prompt, "logprobs": count}
        # Ollama puts its template around the prompt of a completion, except on its own endpoint.
        options = {"raw": True, "stream": False, "logprobs": True, "top_logprobs": count, "options": {"num_predict": 1}}
        return "/api/generate", {"model": self.model, "prompt": prompt, **options}

    def continuation(self, prompt: Any) -> Continuation:
        """`prompt` is a text, a list of ids, or a dictionary with `messages`."""
        counts = list(self._counts)
        while True:
            try:
                reply = self.server.ask(*self._request(prompt, counts[0]))
                break
            except RefusalError:
                if len(counts := counts[1:]) == 0:
                    raise
        self._counts = counts
        try:
            is_own = "prompt_eval_count" in reply or "done" in reply
            listed = (reply if is_own else reply["choices"][0]).get("logprobs")
            count = reply.get("prompt_eval_count") if is_own else (reply.get("usage") or {}).get("prompt_tokens")
            return Continuation(_candidates_in(listed) if listed else [], int(count) if count else None)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise self.server.failure("gives a reply that is no completion", reply) from None
