"""Models from servers, hubs, archives and Git LFS: no bad file is ever used."""

import io
import json
import os
import re
import ssl
import subprocess
import tarfile
import time
import zipfile
from pathlib import Path

import onnx
import pytest

import nets
import twinrun as api
from cases import endings, manifest, packed, save_case
from harness import PROGRAM, twinrun, wait_until
from server import COMMIT, Server, sha256

ITEMS = Path(".cache/files-v1/items")
PARTIALS = Path(".cache/files-v1/partial")


@pytest.fixture
def server(monkeypatch):
    with Server() as running:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", running.url)
        monkeypatch.setenv("HF_HOME", "hf")
        for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        yield running


@pytest.fixture
def model():
    return nets.classifier().model().SerializeToString()


def fetched(source, *flags):
    return Path(twinrun("cache", "fetch", source, *flags, expect=0).json["items"][0]["path"]).read_bytes()


def refusal(source, *flags):
    return twinrun("inspect", source, *flags, expect=2).error["message"]


@pytest.mark.parametrize(
    "faults",
    [["cut"], ["cut", "ignore_range"], ["cut", "wrong_range"], ["stall"], [429, 503], ["corrupt"], ["cut", "corrupt"]],
    ids=str,
)
@pytest.mark.slow
def test_passing_faults_are_overcome(server, model, faults):
    server.faults = list(faults)
    assert fetched(server.put("/net.onnx", model) + f"#sha256={sha256(model)}", "--timeout", 0.5) == model
    assert server.faults == []
    assert ("Range" in server.gets[1]) == (faults[0] in ("cut", "stall"))


@pytest.mark.parametrize(
    ("faults", "pinned", "words"),
    [(["corrupt"] * 3, True, "other bytes came"), (["no_length"], False, "no length"), ([403], False, "HTTP 403")],
)
def test_after_a_lasting_fault_nothing_is_kept_and_the_next_run_succeeds(server, model, faults, pinned, words):
    server.faults = faults
    source = server.put("/net.onnx", model) + f"#sha256={sha256(model)}" * pinned
    assert words in refusal(source)
    assert not list(ITEMS.iterdir())
    assert fetched(source) == model


@pytest.mark.parametrize("changes", [False, True])
def test_a_killed_download_goes_on_unless_the_file_has_changed(server, model, changes):
    server.faults = ["stall"]
    url = server.put("/net.onnx", model)
    with subprocess.Popen([PROGRAM, "inspect", url]) as process:
        wait_until(lambda: any(each.stat().st_size for each in PARTIALS.glob("*")))
        process.kill()
    assert "offline" in refusal(url, "--offline")
    now = nets.detector().model().SerializeToString() if changes else model
    assert fetched(server.put("/net.onnx", now)) == now
    assert server.gets[-1]["Range"] == f"bytes={len(model) // 2}-"


def test_a_copy_is_used_while_it_is_whole_and_current(server, model):
    url = server.put("/net.onnx", model)
    pinned = f"{url}#sha256={sha256(model)}"
    assert fetched(url) == fetched(pinned) == fetched(url, "--offline") == model
    assert len(server.gets) == 1
    (ITEMS / f"{sha256(model)}.onnx").write_bytes(model[:-1] + b"?")
    assert "no whole copy" in refusal(pinned, "--offline")
    assert fetched(pinned) == model
    other = nets.detector().model().SerializeToString()
    assert fetched(server.put("/net.onnx", other)) == other


def test_processes_share_one_download(server, model):
    source = server.put("/net.onnx", model) + f"#sha256={sha256(model)}"
    server.faults = [503]
    processes = [subprocess.Popen([PROGRAM, "inspect", source], stdout=subprocess.DEVNULL) for _ in range(6)]
    assert [process.wait() for process in processes] == [0] * 6
    assert len(server.gets) == 2


def test_certificates_and_proxies_come_from_the_environment(server, model, monkeypatch):
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run([*make, *subject], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)
    with Server(context) as secure, Server() as proxy:
        url = secure.put("/net.onnx", model)
        assert "SSL_CERT_FILE" in refusal(url)
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        assert fetched(url) == model
        secure.moved["/net.onnx"] = server.put("/net.onnx", model)
        assert "not encrypted" in refusal(url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        proxy.put(f"{server.url}/net.onnx", model)
        assert fetched(f"{server.url}/net.onnx") == model
        assert (len(proxy.gets), server.gets) == (1, [])


def test_the_hub_brings_weights_and_its_token_goes_nowhere_else(server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    onnx.save(nets.classifier().model(), "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    with Server() as elsewhere:
        for name in ("net.onnx", "net.data"):
            server.put(f"/org/repo/resolve/main/onnx/{name}", Path(name).read_bytes())
        server.moved["/org/repo/resolve/main/onnx/net.data"] = elsewhere.put("/blob", Path("net.data").read_bytes())
        result = twinrun("compare", "net.onnx", "hf://org/repo/onnx/net.onnx@main", expect="match")
    assert {headers["Authorization"] for _, _, headers in server.seen} == {"Bearer hf_secret"}
    assert ["Authorization" in headers for headers in elsewhere.gets] == [False]
    assert all(COMMIT in path for method, path, _ in server.seen if method == "GET")
    written = [json.dumps(result.json).encode(), *(each.read_bytes() for each in Path(".cache").rglob("*.json"))]
    assert not any(b"hf_secret" in each for each in written)
    twinrun("compare", "hf://org/repo/onnx/net.onnx", "--offline", expect="match")
    assert "HF_TOKEN" in refusal("hf://org/repo/other.onnx")


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("org/repo@refs/pr/1/a/net.onnx", "org/repo/resolve/refs%2Fpr%2F1/a/net.onnx"),
        ("org/repo@refs%2Fpr%2F1/net.onnx", "org/repo/resolve/refs%2Fpr%2F1/net.onnx"),
        ("models/org/repo/net.onnx", "org/repo/resolve/main/net.onnx"),
        ("datasets/org/repo@v1/net.onnx", "datasets/org/repo/resolve/v1/net.onnx"),
    ],
)
def test_addresses_as_hugging_faces_own_tools_write_them(server, model, url, path):
    for each in (path, re.sub("resolve/[^/]+", "resolve/main", path)):
        server.put(f"/{each}", model)
    twinrun("inspect", f"hf://{url}", expect=0)
    assert server.seen[0][1] == f"/{path}"


def test_a_rate_limit_is_waited_out(server, model):
    server.faults = ["rate_limit"]
    start = time.monotonic()
    twinrun("inspect", server.put("/limited.onnx", model), expect=0)
    assert time.monotonic() - start > 2


def test_hugging_faces_own_cache_is_used(server, model):
    repository = Path("hf/hub/models--org--repo")
    for folder in ("blobs", "refs", f"snapshots/{COMMIT}"):
        (repository / folder).mkdir(parents=True)
    (repository / "blobs" / sha256(model)).write_bytes(model)
    (repository / "refs/main").write_text(COMMIT)
    (repository / "snapshots" / COMMIT / "net.onnx").symlink_to(f"../../blobs/{sha256(model)}")
    assert fetched("hf://org/repo/net.onnx", "--offline") == model
    assert server.seen == []


@pytest.mark.parametrize("name", ["net.onnx", "absent.onnx"])
def test_secrets_in_an_address_are_in_no_output(server, model, name):
    server.put("/net.onnx", model)
    url = f"{server.url.replace('//', '//user:s3cret@')}/{name}?signature=s3cret"
    forms = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html", "--markdown", "r.md"]
    for command in (
        ["compare", url],
        ["suite", manifest([url])],
        ["inspect", url],
        ["bench", url, "--iterations", "3"],
    ):
        done = subprocess.run([PROGRAM, *command, *forms], capture_output=True, text=True)
        assert (done.returncode == 0) == (name == "net.onnx")
        files = [*Path().glob("r.*"), *Path(".cache").rglob("*.json*")]
        assert "s3cret" not in done.stdout + done.stderr + "".join(each.read_text() for each in files), command


def test_an_lfs_pointer_is_resolved_alone(server, model):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256(model)}\nsize {len(model)}\n"
    Path("loose.onnx").write_text(pointer)
    assert "Git LFS pointer" in refusal("loose.onnx")
    subprocess.run(f"git init -q zoo && git -C zoo remote add origin {server.url}/models", shell=True, check=True)
    Path("zoo/net.onnx").write_text(pointer)
    Path("zoo/other.onnx").write_text(pointer.replace(sha256(model), "0" * 64))
    server.put(f"/{sha256(model)}", model)
    twinrun("compare", "zoo/net.onnx", expect="match")
    assert [path for _, path, _ in server.seen] == ["/models.git/info/lfs/objects/batch", f"/{sha256(model)}"]
    assert server.gets[0]["Authorization"] == "Basic lfs"
    assert Path("zoo/net.onnx").read_text() == pointer
    assert "Git LFS pointer: " in refusal("zoo/other.onnx")
    assert "Git LFS pointer" in refusal(server.put("/raw.onnx", pointer.encode()))
    Path("x.npy").write_text(pointer)
    assert "Git LFS pointer" in twinrun("diff", "x.npy", "x.npy", expect=2).error["message"]


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("../escaped", {}, "outside its folder"),
        ("link", {"type": tarfile.SYMTYPE, "linkname": ".."}, "a link or a device"),
        ("twin", {"type": tarfile.LNKTYPE, "linkname": "../../../../a.tar.gz"}, "outside its folder"),
        ("zeros", {"size": 300 << 20}, "expands to more than"),
    ],
)
@pytest.mark.slow
def test_an_archive_stays_in_its_folder_and_its_bounds(name, fields, words):
    entry = tarfile.TarInfo(name)
    for key, value in fields.items():
        setattr(entry, key, value)
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        archive.addfile(entry, io.BytesIO(bytes(entry.size)))
    assert words in refusal("a.tar.gz")
    assert [*ITEMS.iterdir(), *PARTIALS.iterdir()] == []


@pytest.mark.slow
def test_an_archive_of_too_many_entries_is_refused():
    entry = tarfile.TarInfo("empty").tobuf()
    Path("a.tar").write_bytes(entry * 100_001 + bytes(1024))
    assert "more than 100000 entries" in refusal("a.tar")


def test_only_what_is_chosen_is_fetched_and_then_serves_offline(server):
    urls = [server.put(f"/{name}.tar.gz", packed(save_case(name, error))) for name, error in [("a", 0), ("b", 1)]]
    assert endings(twinrun("suite", manifest(urls), "--only", "a", expect=0)) == {"a": "passed passed compare"}
    assert endings(twinrun("suite", "zoo.yaml", "--offline", expect=3))["b"] == "failed error fetch"
    assert [path for _, path, _ in server.seen] == ["/a.tar.gz"]
    assert api.cache("fetch", "zoo.yaml")
    assert endings(api.suite("zoo.yaml", offline=True))["b"] == "failed mismatch compare"


def test_verify_and_prune(server, model):
    copies = [model, *(nets.random_net(seed, 3).model().SerializeToString() for seed in range(3))]
    for days, data in enumerate(copies):
        fetched(server.put(f"/{days}.onnx", data), "--cache-dir", "own")
        os.utime(f"own/files-v1/notes/{sha256(data)}.onnx.json", (0, time.time() - 86400 * days))

    def left_after(action, **options):
        status = api.cache(action, cache_dir="own", **options).exit_status
        return status, sorted(each["source"][-6] for each in api.cache("list", cache_dir="own").json["items"])

    assert left_after("prune", max_age=2.5) == (0, ["0", "1", "2"])
    assert left_after("prune", max_size=f"{len(copies[0]) + len(copies[1])}B") == (0, ["0", "1"])
    Path(f"own/files-v1/items/{sha256(model)}.onnx").write_bytes(b"damaged")
    assert left_after("verify") == (1, ["1"])


@pytest.mark.slow
def test_a_real_model_from_hugging_face():
    source = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
    done = subprocess.run([PROGRAM, "cache", "fetch", source, "--timeout", "20"], capture_output=True, text=True)
    if "cannot fetch" in done.stdout and "other bytes" not in done.stdout:
        pytest.skip("Hugging Face cannot be reached")
    flags = ["--offline", "--test", "openvino:precision=fp32", "--shape", "sequence_length=16"]
    assert twinrun("compare", source, *flags, expect="match").outputs[0]["shape"][-1] == 384


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_a_zip_may_have_any_names(net, locale, monkeypatch):
    monkeypatch.setenv("LC_ALL", locale)
    with zipfile.ZipFile("model.zip", "w") as archive:
        archive.write("net.onnx", "modèles/模型.onnx")
    [item] = twinrun("cache", "fetch", "model.zip", expect=0).json["items"]
    assert (item["path"].endswith("/modèles/模型.onnx"), Path(item["path"]).is_file()) == (True, True)
