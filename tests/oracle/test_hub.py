"""Downloads from a Hub that the tests serve themselves, on the loopback interface."""

import hashlib
import json
import os
import resource
import shutil
import signal
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from posixpath import dirname
from urllib.parse import unquote, urlsplit

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from programs import BUILD, ORACLES, bitwright_json, run

MODEL = "acme/tiny"
COMMIT = "c0ffee" + "1" * 34
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
PAGE = 4
NEEDED = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "chat_template.jinja": b"",
    "preprocessor_config.json": b"{}",
    "License.txt": b"Be kind.",
    "1_Pooling/config.json": b'{"pooling_mode_lasttoken": true}',
    "additional_chat_templates/tool use.jinja": b"{{ tools }}",
    "LICENSE-MODEL": b"Be kinder.",
    WEIGHTS: safetensors.numpy.save({"w": np.arange(50_000, dtype=np.float32)}),
}
UNNEEDED = {"pytorch_model.bin": b"1", "consolidated.safetensors": b"2", "modeling_tiny.py": b"3"}
UNNEEDED |= {"onnx/config.json": b"4", "1_Pooling/model.safetensors": b"5"}


def blob_hash(name, data):
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def tree_entry(name, data):
    entry = {"type": "file", "path": name, "size": len(data), "oid": blob_hash(name, data)}
    if name.endswith(".safetensors"):
        entry |= {"oid": "0" * 40, "lfs": {"oid": entry["oid"], "size": len(data)}}
    return entry


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, keep=None):
        """Promises all of `body`, and sends the first `keep` bytes."""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:keep])

    def do_GET(self):
        url = urlsplit(self.path)
        parts = [unquote(part) for part in url.path.split("/")[1:]]
        self.name = parts[4] if parts[0] == "api" else "/".join(parts[4:] or parts[-1:])
        self.server.requests.append((self.name, self.headers))
        if faults := self.server.faults.get(self.name):
            faults.pop(0)(self)
        elif self.name == "revision":
            self.send_commit(parts[5])
        elif self.name == "tree":
            self.send_tree("/".join(parts[6:]), int(url.query.removeprefix("cursor=") or 0))
        else:
            self.send_file()

    do_HEAD = do_GET

    def send_commit(self, revision):
        if revision in self.server.revisions:
            self.reply(200, json.dumps({"sha": self.server.revisions[revision]}).encode())
        else:
            self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})

    def send_tree(self, folder, start):
        files = self.server.files.items()
        entries = [
            {"type": "directory", "path": path}
            for path in {str(up): 0 for name, _ in files for up in Path(name).parents}
            if path != "."
        ]
        entries += [tree_entry(*item) for item in files]
        entries = [entry for entry in entries if dirname(entry["path"]) == folder]
        link = f'<{self.server.url}{urlsplit(self.path).path}?cursor={start + PAGE}>; rel="next"'
        headers = {"Link": link} if start + PAGE < len(entries) else {}
        self.reply(200, json.dumps(entries[start : start + PAGE]).encode(), headers)

    def send_file(self, keep=None):
        data = self.server.files[self.name]
        headers = {"ETag": f'"{blob_hash(self.name, data)}"', "X-Repo-Commit": COMMIT}
        if wanted := self.headers["Range"]:
            first, last = wanted.removeprefix("bytes=").split("-")
            start, end = int(first), int(last or len(data) - 1) + 1
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
            self.reply(206, data[start:end], headers, keep)
        else:
            self.reply(200, data, headers, keep)


class Hub(ThreadingHTTPServer):
    """`faults[name]` answers, in turn, the next requests for a file, "revision" or "tree"."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files = NEEDED | UNNEEDED
        self.revisions = {"main": COMMIT, COMMIT: COMMIT}
        self.faults = {}
        self.requests = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def header_of(self, name, header):
        return [headers[header] for asked, headers in self.requests if asked == name]

    def fetched(self):
        return sorted(name for name, _ in self.requests if name not in ("revision", "tree"))

    def tokens(self):
        return {headers["Authorization"] for _, headers in self.requests}


def answer(status, body=b"", headers=None):
    return lambda handler: handler.reply(status, body, headers)


def drop_after(count):
    return lambda handler: handler.send_file(keep=count)


def busy(status):
    return answer(status, b"later", {"Retry-After": 0})


@pytest.fixture
def hub():
    with Hub() as server:
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub"


@pytest.fixture
def blobs(cache):
    return cache / "models--acme--tiny/blobs"


@pytest.fixture
def resolve(hub, tmp_path):
    """Runs the probe with none of the user's tokens, caches or proxies. Keywords are variables."""

    def probe(model=MODEL, *arguments, status=0, limit=None, **variables):
        env = {"HOME": tmp_path, "HF_ENDPOINT": hub.url + "/", **variables}
        env |= {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        program = BUILD / "checkpoint_probe"
        return run(
            program, model, *arguments, status=status, env=env, cwd=tmp_path, preexec_fn=limit
        )

    return probe


def folder_of(done):
    return Path(done.stdout.strip())


def contents(done):
    folder = folder_of(done)
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_fetches_only_what_is_needed_and_only_once(hub, resolve):
    done = resolve()
    assert contents(done) == NEEDED
    size = len(NEEDED[WEIGHTS])
    assert f"download weights: byte {size} of {size}" in done.stderr
    assert hub.fetched() == sorted(name for name, data in NEEDED.items() if data)
    hub.requests.clear()
    assert resolve().stdout == done.stdout
    assert hub.fetched() == []


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_dry_run_fetches_headers_alone(hub, tiny, tmp_path, cache, takes_ranges):
    source = tiny("llama", sharded=True)
    hub.files = {file.name: file.read_bytes() for file in source.iterdir()}
    shards = {name: data for name, data in hub.files.items() if name.endswith(".safetensors")}
    if not takes_ranges:
        hub.faults = {name: [answer(200, data)] * 2 for name, data in shards.items()}
    options = ("-o", tmp_path / "out", "--format", "mlx", "--bits", 4, "--dry-run")
    env = {"HOME": tmp_path, "HF_ENDPOINT": hub.url}
    forecast = bitwright_json("quantize", MODEL, *options, env=env)
    assert forecast["bytes"] == bitwright_json("quantize", source, *options)["bytes"]
    assert forecast["download_bytes"] == sum(map(len, shards.values()))
    for name, data in shards.items():
        length = int.from_bytes(data[:8], "little")
        assert hub.header_of(name, "Range") == ["bytes=0-7", f"bytes=8-{length + 7}"]
    assert not list(cache.rglob("*.safetensors"))


def test_huggingface_hub_reads_our_cache(resolve, cache):
    folder = folder_of(resolve())
    found = huggingface_hub.hf_hub_download(MODEL, WEIGHTS, cache_dir=cache, local_files_only=True)
    assert Path(found) == folder / WEIGHTS
    scan = huggingface_hub.scan_cache_dir(cache)
    assert not scan.warnings
    assert [repo.refs["main"].commit_hash for repo in scan.repos] == [COMMIT]


def test_completes_the_cache_of_huggingface_hub(hub, resolve, cache):
    huggingface_hub.hf_hub_download(MODEL, WEIGHTS, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert contents(resolve()) == NEEDED
    assert WEIGHTS not in hub.fetched()


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
    ],
)
def test_cache_variables(resolve, tmp_path, variables, place):
    wanted = tmp_path / place / "models--acme--tiny/snapshots" / COMMIT
    assert folder_of(resolve(**variables)) == wanted


def test_revisions_share_blobs_and_work_offline(hub, resolve):
    resolve()
    hub.revisions["refs/pr/7"] = "2" * 40
    hub.files["config.json"] = b'{"model_type": "qwen3"}'
    hub.requests.clear()
    folder = folder_of(resolve(f"{MODEL}@refs/pr/7"))
    assert folder.name == "2" * 40
    assert hub.fetched() == ["config.json"]
    hub.requests.clear()
    assert folder_of(resolve(f"{MODEL}@refs/pr/7", HF_HUB_OFFLINE="True")) == folder
    assert contents(resolve(f"{MODEL}@{COMMIT}", HF_HUB_OFFLINE="1")) == NEEDED
    assert "unset HF_HUB_OFFLINE" in resolve(f"{MODEL}@v2", HF_HUB_OFFLINE="1", status=2).stderr
    assert hub.requests == []
    assert "no branch, tag or commit named v2" in resolve(f"{MODEL}@v2", status=2).stderr


def shard_index(*names):
    return json.dumps({"weight_map": {f"t{i}": name for i, name in enumerate(names)}}).encode()


def test_fetches_the_shards_that_the_index_names(hub, resolve):
    shards = {"part one.safetensors": b"a", "model-2.safetensors": b"b"}
    wanted = {"config.json": b"{}", INDEX: shard_index(*shards), **shards}
    hub.files = wanted | {"model-stale.safetensors": b"c"}
    assert contents(resolve()) == wanted


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({WEIGHTS: b"w"}, "has no config.json"),
        ({"adapter_config.json": b"{}", "adapter_model.bin": b"w"}, "no adapter_model.safetensors"),
        ({"config.json": b"{}", "pytorch_model.bin": b"w"}, "has no model*.safetensors"),
        ({"config.json": b"{}", INDEX: shard_index("gone")}, "lacks gone"),
        ({"config.json": b"{}", INDEX: shard_index("../up"), "../up": b"w"}, "not a file in its"),
    ],
)
def test_refuses_a_repository_that_holds_no_model(hub, resolve, files, message):
    hub.files = files
    assert message in resolve(status=2).stderr


def test_a_listed_path_cannot_leave_its_folder(hub, resolve, tmp_path):
    wanted = {"config.json": b"{}", "model-1.safetensors": b"w"}
    strays = ["model/../../stray.safetensors", "additional_chat_templates/../../stray.jinja"]
    hub.files = wanted | dict.fromkeys(strays, b"")
    entries = [{"type": "directory", "path": "additional_chat_templates"}]
    entries += [tree_entry(*item) for item in hub.files.items()]
    hub.faults["tree"] = [answer(200, json.dumps(entries).encode())] * 2
    assert contents(resolve()) == wanted
    assert not list(tmp_path.rglob("stray.*"))


def test_a_model_can_be_refused_before_its_weights_arrive(hub, resolve):
    assert "stopped at" in resolve(MODEL, "--stop-before-weights", status=2).stderr
    assert "config.json" in hub.fetched()
    assert WEIGHTS not in hub.fetched()
    assert "not whole" in resolve(f"{MODEL}@{COMMIT}", HF_HUB_OFFLINE="1", status=2).stderr


def test_folders_and_malformed_names_never_reach_the_hub(hub, resolve, tmp_path):
    (tmp_path / MODEL).mkdir(parents=True)
    (tmp_path / "acme/file").touch()
    assert folder_of(resolve()) == Path(MODEL)
    assert "is a file" in resolve("acme/file", status=2).stderr
    for name in ["", "tiny", "./a/b", "a/b/c", "a/b@", "a/b@../x", "a--b/c", "a/b?c", "a" * 9999]:
        assert "neither a folder nor a Hub name" in resolve(name, status=2).stderr
    assert hub.requests == []


@pytest.mark.parametrize(
    ("asked", "status", "code", "message"),
    [
        ("revision", 401, "", "set HF_TOKEN"),
        ("revision", 404, "RepoNotFound", "no such model"),
        ("config.json", 401, "GatedRepo", "accept its terms"),
        ("config.json", 403, "GatedRepo", "accept its terms"),
        (WEIGHTS, 404, "EntryNotFound", f"will not send {WEIGHTS}"),
    ],
)
def test_says_why_the_hub_refused_without_retrying(hub, resolve, asked, status, code, message):
    hub.faults[asked] = [answer(status, b"no", {"X-Error-Code": code})]
    error = resolve(status=2).stderr
    assert message in error
    assert f"HTTP {status}" in error


def test_a_rejected_token_is_blamed_and_never_printed(hub, resolve):
    hub.faults["revision"] = [answer(401, headers={"WWW-Authenticate": 'Bearer realm="hub"'})]
    error = resolve(HF_TOKEN="hf_made_up", status=2).stderr
    assert "check that your token" in error
    error += resolve(HF_TOKEN="hf_made_up\r\nX-Other: 1", status=2).stderr
    assert "one word" in error
    assert "hf_made_up" not in error


def test_the_token_goes_to_the_hub_alone(hub, resolve):
    with Hub() as storage:
        hub.faults[WEIGHTS] = [answer(302, b"moved", {"Location": f"{storage.url}/{WEIGHTS}"})]
        hub.faults["config.json"] = [answer(307, headers={"Location": "/moved/config.json"})]
        assert contents(resolve(HF_TOKEN="hf_made_up")) == NEEDED
    assert hub.tokens() == {"Bearer hf_made_up"}
    assert storage.tokens() == {None}


def test_reads_the_token_file_as_an_editor_saves_it(hub, resolve, cache):
    cache.parent.mkdir(parents=True)
    (cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_made_up\r\n")
    resolve()
    assert hub.tokens() == {"Bearer hf_made_up"}


def test_waits_out_a_busy_hub(hub, resolve):
    hub.faults = {"revision": [answer(503), answer(502)], "tree": [busy(429)], WEIGHTS: [busy(429)]}
    done = resolve()
    assert contents(done) == NEEDED
    assert "HTTP 503; trying again in 0.5 s" in done.stderr
    assert "HTTP 502; trying again in 1 s" in done.stderr


def test_gives_up_on_a_hub_that_stays_busy(hub, resolve):
    hub.faults["revision"] = [busy(429)] * 9
    assert "HTTP 429" in resolve(status=1).stderr.splitlines()[-1]
    assert len(hub.requests) == 5


@pytest.mark.parametrize("fault", [busy(500), lambda _: None, answer(200, b"<html>Sign in</html>")])
def test_falls_back_on_the_cache_and_says_so(hub, resolve, fault):
    resolve()
    hub.faults["revision"] = [fault]
    done = resolve()
    assert contents(done) == NEEDED
    assert "using the copy in the cache" in done.stderr


@pytest.mark.parametrize("status", [401, 403, 404, 429, 503])
@pytest.mark.parametrize("asked", ["revision", "tree", "README.md"])
def test_a_whole_model_in_the_cache_outlasts_any_refusal(hub, resolve, asked, status):
    resolve()
    hub.files["README.md"] = b"# Tiny"
    hub.faults[asked] = [busy(status)] * 5
    done = resolve()
    assert contents(done) == NEEDED
    assert f"HTTP {status}" in done.stderr
    assert f"using the copy in the cache, of commit {COMMIT[:7]}" in done.stderr


def test_waits_as_long_as_the_rate_limit_says(hub, resolve):
    limits = {"RateLimit": '"pages";r=9;t=200, "api";r=0;t=1'}
    hub.faults = {"tree": [answer(429, headers=limits)], WEIGHTS: [answer(429, headers=limits)]}
    done = resolve()
    assert contents(done) == NEEDED
    assert done.stderr.count("trying again in 2 s") == 2


def test_weights_are_tried_for_longer(hub, resolve):
    hub.faults[WEIGHTS] = [busy(503)] * 9
    assert contents(resolve()) == NEEDED


def publish_shards(hub, count):
    shards = {f"model-{i}.safetensors": NEEDED[WEIGHTS] + bytes([i]) for i in range(count)}
    hub.files = {"config.json": b"{}", INDEX: shard_index(*shards), **shards}
    return shards


@pytest.mark.parametrize("arguments", [(), ("--outline", ".")])
def test_several_files_are_on_their_way_at_once(hub, resolve, arguments):
    together = threading.Barrier(4)

    def wait_for_the_others(handler):
        together.wait(timeout=20)
        handler.send_file()

    hub.faults = {name: [wait_for_the_others] for name in publish_shards(hub, 4)}
    resolve(MODEL, *arguments)
    assert not together.broken


def test_one_refusal_ends_the_other_transfers(hub, resolve):
    first, second = publish_shards(hub, 2)
    hub.faults = {first: [answer(429, headers={"Retry-After": 300})] * 9, second: [answer(403)]}
    assert "HTTP 403" in resolve(status=2).stderr.splitlines()[-1]
    assert hub.fetched().count(first) <= 1


@pytest.mark.parametrize(
    ("size", "message"), [(49 * 10**9, "set HF_HUB_CACHE"), (51 * 10**9, "hf download acme/tiny")]
)
def test_too_much_to_fetch_is_refused_before_any_weight(hub, resolve, tmp_path, size, message):
    count = shutil.disk_usage(tmp_path).total // size + 1
    shards = [tree_entry(f"model-{i}.safetensors", b"%d" % i) for i in range(count)]
    for entry in shards:
        entry["lfs"]["size"] = size
    listing = [tree_entry("config.json", NEEDED["config.json"]), *shards]
    hub.faults["tree"] = [answer(200, json.dumps(listing).encode())]
    assert message in resolve(status=2).stderr
    assert hub.fetched() == ["config.json"]


def test_variables_turn_off_the_token_links_and_the_network(hub, resolve, blobs):
    switches = {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_DISABLE_SYMLINKS": "1"}
    done = resolve(HF_TOKEN="hf_made_up", **switches)
    assert contents(done) == NEEDED
    assert hub.tokens() == {None}
    assert not any(path.is_symlink() for path in folder_of(done).rglob("*"))
    assert not list(blobs.iterdir())
    hub.requests.clear()
    assert resolve(TRANSFORMERS_OFFLINE="1").stdout == done.stdout
    assert hub.requests == []


def test_an_expired_login_does_not_bar_a_public_model(hub, resolve, cache):
    cache.parent.mkdir(parents=True)
    (cache.parent / "token").write_text("hf_made_up")
    hub.faults["revision"] = [answer(401)] * 3
    assert "has not expired" in resolve(status=2).stderr
    done = resolve()
    assert contents(done) == NEEDED
    assert "rejects your saved token" in done.stderr
    assert hub.header_of(WEIGHTS, "Authorization") == [None]


def test_another_writer_that_ignores_the_lock_does_no_harm(hub, resolve, blobs):
    def write_meanwhile(handler):
        partial = blobs / f"{blob_hash(WEIGHTS, NEEDED[WEIGHTS])}.incomplete"
        partial.write_bytes(NEEDED[WEIGHTS])
        partial.rename(partial.with_suffix(""))
        handler.send_file()

    hub.faults[WEIGHTS] = [write_meanwhile]
    assert contents(resolve()) == NEEDED
    assert hub.fetched().count(WEIGHTS) == 1


def module_list(*paths):
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    return json.dumps(modules + [{"path": path, "type": "Dense"} for path in paths]).encode()


SIDE_FILES = {
    "modules.json": module_list("2_Dense", "more/3_Dense/", "4_Normalize"),
    "2_Dense/config.json": b"{ }",
    "2_Dense/model.safetensors": b"dense",
    "more/3_Dense/pytorch_model.bin": b"older",
    "config_sentence_transformers.json": b"{  }",
    "sentence_bert_config.json": b"{   }",
    "tokenizer.model": b"pieces",
    "tekken.json": b"[]",
    "vocab.json": b"[ ]",
    "merges.txt": b"a b\n",
    "added_tokens.json": b"[  ]",
}


def test_fetches_other_tokenizers_and_an_embedders_modules(hub, resolve):
    hub.files |= SIDE_FILES | {"2_Dense/pytorch_model.bin": b"6", "2_Dense/code.py": b"7"}
    assert contents(resolve()) == NEEDED | SIDE_FILES


@pytest.mark.parametrize("path", ["../x", "/x", "a/../../x", ".git", "a\0b"])
def test_a_module_cannot_lie_outside_the_model(hub, resolve, path):
    hub.files["modules.json"] = module_list(path)
    assert "not a folder within" in resolve(status=2).stderr


ADAPTER = {
    "adapter_config.json": b'{"peft_type": "LORA"}',
    "adapter_model.safetensors": safetensors.numpy.save({"a": np.ones(9, dtype=np.float32)}),
}


def test_an_adapter_beside_a_model_comes_with_it(hub, resolve):
    hub.files |= ADAPTER
    hub.faults["adapter_model.safetensors"] = [answer(403)]
    resolve(status=2)
    assert "not whole" in resolve(f"{MODEL}@{COMMIT}", HF_HUB_OFFLINE="1", status=2).stderr
    assert contents(resolve()) == NEEDED | ADAPTER


def test_an_adapter_alone_resolves_unchecked_and_has_an_outline(hub, resolve, tmp_path):
    hub.files = ADAPTER
    (tmp_path / "outline").mkdir()
    resolve(MODEL, "--outline", "outline")
    whole = ADAPTER["adapter_model.safetensors"]
    assert (tmp_path / "outline/adapter_model.safetensors").read_bytes() == whole[:-36] + bytes(36)
    assert contents(resolve(MODEL, "--stop-before-weights")) == ADAPTER
    assert contents(resolve(HF_HUB_OFFLINE="1")) == ADAPTER


def test_resumes_for_as_long_as_bytes_arrive(hub, resolve):
    hub.faults[WEIGHTS] = [drop_after(1000)] * 6
    assert contents(resolve()) == NEEDED
    assert hub.header_of(WEIGHTS, "Range") == [None] + [f"bytes={n}000-" for n in range(1, 7)]


def test_resumes_from_a_server_that_ignores_ranges(hub, resolve):
    hub.faults[WEIGHTS] = [drop_after(70_000), answer(200, NEEDED[WEIGHTS])]
    assert contents(resolve()) == NEEDED
    assert hub.fetched().count(WEIGHTS) == 2


def test_leaves_a_stalled_connection(hub, resolve):
    def stall(handler):
        handler.connection.recv(1)

    hub.faults[WEIGHTS] = [stall]
    done = resolve(HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert contents(done) == NEEDED
    assert "too slow" in done.stderr


def test_a_run_that_cannot_write_fails_and_the_next_resumes(hub, resolve):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert "cannot write" in resolve(limit=small_disk, status=1).stderr
    resolve(HF_HUB_OFFLINE="1", status=2)
    assert contents(resolve()) == NEEDED
    assert hub.header_of(WEIGHTS, "Range") == [None, "bytes=50000-"]


@pytest.mark.parametrize("size", [10, len(NEEDED[WEIGHTS]), 10**6])
def test_replaces_a_damaged_partial_file(resolve, blobs, size):
    blobs.mkdir(parents=True)
    (blobs / f"{blob_hash(WEIGHTS, NEEDED[WEIGHTS])}.incomplete").write_bytes(b"x" * size)
    assert contents(resolve()) == NEEDED


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_keeps_nothing_with_a_wrong_hash(hub, resolve, blobs, name):
    hub.faults[name] = [answer(200, NEEDED[name][:-1] + b"!")] * 2
    assert f"{name} arrived twice with a hash" in resolve(status=1).stderr
    assert not list(blobs.glob(blob_hash(name, NEEDED[name]) + "*"))


def test_stops_at_more_bytes_than_listed(hub, resolve):
    hub.faults[WEIGHTS] = [answer(200, NEEDED[WEIGHTS] + b"!")]
    assert "sent more than" in resolve(status=1).stderr


def test_two_runs_at_once_fetch_each_file_once(hub, resolve):
    hub.faults[WEIGHTS] = [drop_after(1000)]
    with ThreadPoolExecutor() as pool:
        assert [contents(done) for done in pool.map(resolve, [MODEL] * 2)] == [NEEDED] * 2
    assert hub.header_of(WEIGHTS, "Range") == [None, "bytes=1000-"]


def test_trusts_a_private_authority_only_when_told_to(resolve, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    run(ORACLES / "bin/openssl", *request.split(), "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Hub(tls) as secure:
        assert "set SSL_CERT_FILE" in resolve(HF_ENDPOINT=secure.url, status=1).stderr
        for name in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]:
            done = resolve(HF_ENDPOINT=secure.url, HF_HOME=tmp_path / name, **{name: certificate})
            assert contents(done) == NEEDED
