"""Models behind a server: the real llama-server, and a proxy before it that stands for other servers and for faults."""

import json
import os
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import transformers

import ggufs
from exporters import pretrained
from harness import PROGRAM, twinrun, wait_until

pytestmark = pytest.mark.slow
KEY = "sk-very/secret-0123"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    ggufs.convert(folder / "original", folder / "f16.gguf", "f16", pre=ggufs.original(folder / "original"))
    (folder / "prompts.txt").write_text(ggufs.PROMPTS)
    return folder


@pytest.fixture(scope="module")
def sound(model):
    with ggufs.served(model / "f16.gguf") as url:
        yield url


@pytest.fixture
def compare(model):
    def run(url, *more, expect, options="", env=None, steps=6):
        test = f"server:url={url}/v1{options}"
        return twinrun(
            "compare",
            model / "original",
            "--test",
            test,
            "--prompts",
            model / "prompts.txt",
            "--steps",
            steps,
            *more,
            expect=expect,
            env=env,
        )

    return run


def forwarded(url, path, body):
    request = urllib.request.Request(
        url + path, body and json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))


@contextmanager
def answering(answer):
    """`answer` takes a request's path, its JSON and its headers, and gives a status, a reply and maybe headers."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, reply, *headers = answer(self.path, json.loads(body) if body else None, self.headers)
            with suppress(OSError):
                self.send_response(status)
                for header in headers:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def plain_server(url, most=5, takes_ids=True):
    """Has only OpenAI's endpoints, and lists few tokens, by their texts."""

    def answer(path, body, _):
        if not path.startswith("/v1"):
            return 404, b"no"
        if body is None:
            return 200, forwarded(url, path, None)
        if body.get("top_logprobs", body["logprobs"]) > max(most, 1) or (
            isinstance(body.get("prompt"), list) and not takes_ids
        ):
            return 400, {"error": "not so"}
        reply = forwarded(url, path, {**body, "logit_bias": [[70, 100]]})
        [choice] = reply["choices"]
        listed = {each["token"]: each["logprob"] for each in choice["logprobs"]["content"][0]["top_logprobs"]}
        choice["logprobs"] = {"top_logprobs": [listed]} if most else None
        return 200, reply

    return answer


def test_a_sound_server_matches_at_its_stated_precision(compare, sound):
    result = compare(sound, "--precision", "fp16", expect="match")
    assert [check["name"] for check in result.comparison["checks"]] == [
        "as_configured",
        "yardstick",
        "tokenizer",
        "chat_template",
    ]
    assert (result.outputs[0]["shape"], result.outputs[0]["samples"]) == ([1, 100], 12)
    assert result.comparison["sequence"]["kl_mean"] < 1e-4


def test_with_no_precision_it_says_which_one_fits(compare, sound, model):
    assert "fits fp16" in compare(sound, expect="inconclusive").comparison["not_run"][0]["reason"]
    with ggufs.served(ggufs.quantize(model / "f16.gguf", "q4.gguf", "q4_0")) as url:
        assert "fits int4" in compare(url, expect="inconclusive").comparison["not_run"][0]["reason"]
        compare(url, "--precision", "fp16", expect="mismatch")


def test_faults_in_a_servers_settings_show(compare, model):
    with ggufs.served(model / "f16.gguf", "--rope-freq-base", "100") as url:
        compare(url, "--precision", "fp16", expect="mismatch")
        with answering(plain_server(url, most=1)) as plain:
            assert compare(plain, "--precision", "fp16", expect="mismatch").outputs[0]["shape"] == [1, 1]
    settings = ["--no-jinja", "--chat-template", "chatml", "--override-kv", "tokenizer.ggml.pre=str:qwen2"]
    with ggufs.served(model / "f16.gguf", *settings) as url, answering(plain_server(url)) as plain:
        for address in (url, plain):
            assert compare(address, "--precision", "fp16", expect="mismatch").causes == ["tokenizer", "chat_template"]


@pytest.mark.parametrize("takes_ids", [True, False])
def test_a_server_that_lists_few_tokens_by_their_texts_matches(compare, sound, takes_ids):
    with answering(plain_server(sound, takes_ids=takes_ids)) as url:
        # What this model writes is mostly parts of characters, which no text gives.
        result = compare(url, "--precision", "fp16", expect="match", steps=6 if takes_ids else 1)
    assert result.outputs[0]["shape"][1] <= 5
    assert result.comparison["sequence"]["top1_agreement"] == 1
    assert "continues both alike" in result.comparison["checks"][-1]["reason"]


def test_a_server_without_log_probabilities_is_inconclusive(compare, sound):
    with answering(plain_server(sound, most=0)) as url:
        assert (
            "no log-probabilities"
            in compare(url, "--precision", "fp16", expect="inconclusive").comparison["not_run"][0]["reason"]
        )


def test_a_match_needs_most_of_the_steps(compare, sound):
    plain, steps = plain_server(sound), []

    def answer(path, body, headers):
        status, reply = plain(path, body, headers)
        if status == 200 and body and isinstance(body.get("prompt"), list):
            steps.append(body["prompt"])
            reply["choices"][0]["logprobs"] = reply["choices"][0]["logprobs"] if len(steps) <= 3 else None
        return status, reply

    with answering(answer) as url:
        result = compare(url, "--precision", "fp16", expect="inconclusive")
    assert "Only 3 of 12 steps" in result.comparison["not_run"][0]["reason"]
    assert steps[0] != steps[1]


def test_a_hidden_template_is_not_proved_by_the_count_of_its_tokens(compare, sound):
    plain = plain_server(sound)

    def answer(path, body, headers):
        status, reply = plain(path, body, headers)
        if status == 200 and "chat" in path:
            reply["choices"][0]["logprobs"] = None
        return status, reply

    with answering(answer) as url:
        result = compare(url, "--precision", "fp16", expect="inconclusive")
    assert [each["check"] for each in result.comparison["not_run"]] == ["chat_template"]


def test_a_busy_server_is_waited_for_and_the_key_is_sent(compare, sound):
    times = []

    def answer(path, body, headers):
        times.append(time.monotonic())
        if headers["Authorization"] != f"Bearer {KEY}":
            return 401, b"no key"
        return (429, b"later", ("Retry-After", "1")) if len(times) == 1 else (200, forwarded(sound, path, body))

    with answering(answer) as url:
        compare(
            url,
            "--precision",
            "fp16",
            "--quick",
            options=",key_env=MY_KEY",
            env={**os.environ, "MY_KEY": KEY},
            expect="match",
        )
        assert times[1] - times[0] >= 1
        assert "key_env=" in compare(url, expect=3).comparison["error"]["message"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda *_: (401, f"<b>{KEY}</b>\x1b[2J is wrong".encode()), "HTTP 401"),
        (lambda *_: (200, b"<html>" + KEY.encode()), "no JSON object"),
        (lambda *_: (200, {"data": KEY}), "lists no models"),
        (lambda *_: (429, b"", ("Retry-After", "3600")), "is busy"),
        (lambda *_: time.sleep(2) or (200, {}), "no whole answer within 1 s"),
    ],
)
def test_a_failing_server_is_named_and_the_key_stays_hidden(model, answer, words):
    with answering(answer) as url:
        command = [PROGRAM, "compare", model / "original", "--test", f"server:url={url}/v1,key_env=MY_KEY,wait=1"]
        done = subprocess.run(
            [*command, "--json", "out.json", "--html", "out.html"],
            capture_output=True,
            text=True,
            env={**os.environ, "MY_KEY": KEY},
        )
    said = done.stdout + done.stderr + Path("out.json").read_text() + Path("out.html").read_text()
    assert (done.returncode, words in said, "secret" in said, "\x1b" in said) == (3, True, False, False), said[:1000]


def test_no_other_address_is_contacted(compare):
    seen = []
    with (
        answering(lambda *request: seen.append(request) or (200, {})) as other,
        answering(lambda *_: (307, b"", ("Location", f"{other}/v1/models"))) as url,
    ):
        result = compare(url, expect=3, env={**os.environ, "http_proxy": other})
    assert ("redirects to another address" in result.comparison["error"]["message"], seen) == (True, [])
    assert "refuses the connection" in compare(url, expect=3).comparison["error"]["message"]


def test_a_server_is_no_reference_and_a_manifest_needs_leave(model, sound):
    spec = f"server:url={sound}/v1"
    assert "cannot be the reference" in twinrun("compare", model / "original", "--ref", spec, expect=2).error["message"]
    manifest = {"version": 1, "backends": [spec], "models": [{"model": str(model / "f16.gguf")}]}
    Path("suite.yaml").write_text(json.dumps(manifest))
    assert "--allow-code" in twinrun("suite", "suite.yaml", expect=2).error["message"]


@pytest.mark.large
def test_ollama_drops_the_default_system_message():
    original = pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    Path("Modelfile").write_text(f"FROM ./{ggufs.convert(original, 'smol.gguf', 'f16')}")
    Path("prompts.txt").write_text("The capital of France is\nOnce upon a time")
    url, ollama = f"http://127.0.0.1:{ggufs.free_port()}", ggufs.build("ollama") / "bin/ollama"
    env = {**os.environ, "HOME": os.getcwd(), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    with subprocess.Popen([ollama, "serve"], env=env, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: ggufs.answers(url))
            subprocess.run([ollama, "create", "smol"], env=env, check=True, capture_output=True)
            arguments = [
                "--test",
                f"server:url={url}/v1",
                "--prompts",
                "prompts.txt",
                "--steps",
                8,
                "--precision",
                "fp16",
            ]
            result = twinrun("compare", original, *arguments, expect="mismatch")
        finally:
            server.terminate()
    chat = transformers.AutoTokenizer.from_pretrained(original).apply_chat_template(
        [{"role": "user", "content": "What is 2 + 2?"}], add_generation_prompt=True
    )
    assert (result.causes, result.comparison["checks"][0]["verdict"]) == (["chat_template"], "match")
    assert f"gives the {len(chat['input_ids'])} of" in result.comparison["causes"][0]["evidence"]
