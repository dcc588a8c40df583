"""The real huggingface_hub client, against a Hub on loopback."""

import errno
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants, file_download, hf_hub_download
from safetensors.numpy import save

from kmem.backends import hub
from kmem.evaluation.scorer import Scorer
from kmem.params import Params
from kmem.support.errors import KmemError

NAME, COMMIT = "someone/model", "c0ffee" + "0" * 34
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
FILES = {
    "config.json": b'{"hidden_size": 8}',
    "tokenizer.json": b"{}",
    "model.safetensors.index.json": json.dumps({"weight_map": dict(zip("ab", SHARDS))}).encode(),
    SHARDS[0]: save({"a": np.zeros(50)}),
    SHARDS[1]: save({"b": np.ones(50)}),
}
EXTRAS = {"modeling.py": b"# code", "pytorch_model.bin": b"a pickle", "original/params.json": b"[]"}


def respond(site, path):
    """(status, headers, body), as the Hub's API and its file server answer."""
    if NAME not in path:
        return 401, {"X-Error-Code": "RepoNotFound"}, b""
    if "/tree/" in path:
        listing = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in site.files.items()]
        return 200, {}, json.dumps(listing).encode()
    if path.startswith("/api/"):
        return 200, {}, json.dumps({"id": NAME, "sha": site.commit}).encode()
    name = path.rpartition("/")[2]
    if name in site.refused:
        return *site.refused[name], b""
    return 200, {"X-Repo-Commit": site.commit, "ETag": hashlib.sha256(site.files[name]).hexdigest()}, site.files[name]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A Hub with one model, which records the paths asked for. `stop` takes it off the network."""
    site = SimpleNamespace(files=FILES | EXTRAS, commit=COMMIT, refused={}, paths=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.paths.append(self.path)
            status, headers, body = respond(site, self.path.partition("?")[0])
            self.send_response(status)
            for header in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def stop():
        server.shutdown()
        server.server_close()

    site.stop = stop
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(hub, "_snapshot", hub._snapshot.__wrapped__)  # each call is as a new process's
    yield site
    stop()
    huggingface_hub.close_session()


def cached(name=NAME):
    return {file.name: file.read_bytes() for file in Path(hub.locate(name).folder).iterdir()}


@pytest.mark.parametrize("name", [NAME, f"{NAME}@{COMMIT}"])
def test_a_model_that_another_program_began_is_completed(site, name):
    hf_hub_download(NAME, "config.json")  # as transformers' AutoConfig does
    assert cached(name) == FILES


def test_a_download_that_broke_off_is_completed(site):
    site.refused[SHARDS[1]] = 403, {}
    with pytest.raises(KmemError, match="403"):
        hub.check(NAME)
    site.refused.clear()
    assert cached() == FILES


def test_a_whole_model_needs_no_network_and_keeps_its_revision(site):
    hub.check(NAME)
    site.paths.clear()
    site.commit = "1" * 40
    hub.check(NAME)
    assert hub.locate(NAME).revision == COMMIT
    assert site.paths == []


def test_with_no_network_another_programs_download_serves_only_if_it_is_whole(site):
    for name in FILES:
        last = Path(hf_hub_download(NAME, name))
    site.stop()
    hub.check(NAME)
    last.unlink()
    with pytest.raises(KmemError, match=SHARDS[1]):
        hub.check(NAME)


def test_a_config_is_fetched_without_the_weights(site):
    assert hub.config(NAME) == {"hidden_size": 8}
    assert not [path for path in site.paths if "safetensors" in path]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model.safetensors.index.json": None, **dict.fromkeys(SHARDS)}, "no model.safetensors"),
        ({SHARDS[1]: None}, f"no {SHARDS[1]}"),
        ({SHARDS[1]: FILES[SHARDS[1]][:-9]}, "is damaged"),
        ({"tokenizer.json": None}, "no tokenizer"),
        ({"config.json": None}, "no config.json"),
        ({"config.json": b"<html>"}, "config.json cannot be read"),
    ],
)
def test_what_a_repository_lacks_is_named(site, change, cause):
    site.files = {name: data for name, data in (site.files | change).items() if data}
    with pytest.raises(KmemError, match=re.escape(cause)):
        hub.check(NAME)


def test_a_failed_download_shows_its_cause(site, monkeypatch):
    def refused(name, cause):
        with pytest.raises(KmemError, match=cause):
            hub.check(name)

    def fill_the_disk(*args, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    refused("someone/else", "Repository Not Found")
    site.refused["config.json"] = 401, {"X-Error-Code": "GatedRepo"}
    refused(NAME, "is gated")
    site.refused.clear()
    monkeypatch.setattr(file_download, "http_get", fill_the_disk)
    refused(NAME, "No space left")
    site.stop()
    refused("someone/else", "refused")


def test_a_luar_that_cannot_be_downloaded_is_a_reason(site, machine):
    site.refused[SHARDS[0]] = 403, {}
    reasons = Scorer(Params(luar_crud=NAME, luar_mud="someone/else"), machine, None).not_run
    assert "403" in reasons["luar_crud"] and "Not Found" in reasons["luar_mud"]
