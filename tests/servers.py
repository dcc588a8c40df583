"""OpenAI-compatible servers on loopback: real ones, and a mock for what they cannot give."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from kmem.backends import hub
from kmem.support import files

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(folder, path):
    """SmolLM2's own weights and tokenizer in llama.cpp's format, at eight bits."""
    import gguf
    from safetensors.torch import load_file

    config, tokenizer, chat = (
        json.loads(Path(folder, f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    out = gguf.GGUFWriter(path, "llama")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])

    vocabulary, special = tokenizer["model"]["vocab"], {t["content"] for t in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    out.add_token_merges(tokenizer["model"]["merges"])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in load_file(Path(folder, "model.safetensors")).items():
        array = tensor.float().numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, transformers halves
            array = array.reshape(-1, 2, half, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if array.ndim == 2 else "F32"]
        out.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(array, kind), raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def smol_gguf():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "kmem-tests" / f"smollm2-{hub.REVISIONS[SMOL][:8]}-q8.gguf"
    if not path.exists():
        with files.atomic(path) as scratch:
            write_gguf(hub.locate(SMOL).folder, scratch)
    return path


def healthy(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serving(command, port, health, env=None):
    """A program's server, with `.url` and `.model`, once the path `health` answers."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([str(word) for word in command], stdout=log, stderr=log, env=env)
        try:
            deadline = time.monotonic() + 120
            while not healthy(port, health):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"{command[0]} did not start:\n{log.read().decode(errors='replace')[-2000:]}")
                time.sleep(0.1)
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}/v1", model="smollm2")
        finally:
            process.terminate()  # Ollama then ends the process that holds its model
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()


def llama_server(threads=1, slots=1, context=8192):
    """llama.cpp serving SmolLM2. Skips the test if it is absent, except in CI."""
    if not (program := shutil.which("llama-server")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("llama-server is not on PATH")
    port = free_port()
    command = [program, "--model", smol_gguf(), "--alias", "smollm2", "--no-warmup"]
    command += ["--host", "127.0.0.1", "--port", port, "--threads", threads, "--parallel", slots]
    command += ["--ctx-size", context * slots, "--cache-ram", 0]
    return serving(command, port, "/health")


@contextmanager
def ollama_server(folder, context):
    """Ollama with SmolLM2, not yet loaded, and all its files in `folder`. Skips the test if it is absent."""
    if not (program := shutil.which("ollama")):
        pytest.skip("ollama is not on PATH")
    port = free_port()
    env = os.environ | {"HOME": str(folder), "OLLAMA_MODELS": str(folder), "OLLAMA_NO_CLOUD": "1"}
    env |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_CONTEXT_LENGTH": str(context)}
    (folder / "Modelfile").write_text(f"FROM {smol_gguf()}\nPARAMETER num_thread 1\n")
    with serving([program, "serve"], port, "/", env) as server:
        subprocess.run([program, "create", server.model], cwd=folder, env=env, check=True, capture_output=True)
        yield server


def says(content, finish="stop", refusal=None, tokens=50):
    """A chat response, as (status, body). Content that is not text or None is sent as JSON."""
    text = content if content is None or isinstance(content, str) else json.dumps(content)
    choice = {"finish_reason": finish, "message": {"role": "assistant", "content": text, "refusal": refusal}}
    usage = {"total_tokens": tokens, "completion_tokens": tokens - 40}
    return 200, {"model": "mock-1", "choices": [choice], "usage": usage}


def fails(status, code, message="No.", kind="error"):
    return status, {"error": {"message": message, "type": kind, "code": code}}


FAULTS = {
    "rate limit": fails(429, "rate_limit_exceeded"),
    "quota": fails(429, "credit_balance_exhausted", kind="insufficient_quota"),
    "server error": fails(500, None),
    "refusal": says(None, refusal="I cannot help with that."),
    "filtered": says("Once", finish="content_filter"),
    "null content": says(None),
    "null choices": (200, {"choices": None}),
    "cut off": says('{"rules": [1', finish="length"),
    "unparsable": says("Rules one and two, I think."),
    "out of range": says({"rules": [99]}),
    "web page": (200, "<html>Welcome</html>"),
    "hang up": (0, None),
    "error under a 200": (200, {"error": {"code": 502, "message": "The provider is down."}}),
}
FLAGGED = "flagme"  # the mock's moderation flags texts with this word in them


def instance(schema, seed):
    """A value that fits the schema, and varies with the seed."""
    number = zlib.crc32(seed.encode())
    match schema["type"]:
        case "object":
            return {name: instance(part, seed + name) for name, part in schema["properties"].items()}
        case "array":
            return [instance(schema["items"], f"{i}{seed}") for i in range(schema["maxItems"])]
        case "integer":
            return schema["enum"][number % len(schema["enum"])]
        case "boolean":
            return number % 3 > 0
    return f"Use technique {number}."


def well_formed(request):
    if request.path.endswith("/moderations"):
        return 200, {"model": "mock-1", "results": [{"flagged": FLAGGED in t} for t in request.body["input"]]}
    if shape := request.body.get("response_format"):
        return says(instance(shape["json_schema"]["schema"], request.prompt))
    number = zlib.crc32(request.prompt.encode())
    if "###Response A:" in request.prompt:
        return says(f"Feedback: One is closer. [RESULT] {'AB'[number % 2]}")
    return says(f"Story number {number}.")


def rate_limited(tokens, window):
    """An `answer` that allows so many tokens in any `window` seconds, counted as OpenAI's guide says.

    A request counts as the larger of its limit and its estimated size. As from OpenAI's moderation, a refusal has no
    header to say how long to wait.
    """
    admitted = []
    lock = threading.Lock()

    def answer(request):
        size = len(request.prompt or "".join(request.body["input"])) // 4
        cost = max(size, request.body.get("max_completion_tokens", 0))
        if cost > tokens:
            return fails(429, "rate_limit_exceeded", f"Request too large: Limit {tokens}, Requested {cost}.", "tokens")
        with lock:
            now = time.monotonic()
            used = sum(spent for when, spent in admitted if when > now - window)
            if used + cost > tokens:
                message = f"Rate limit reached on tokens per min (TPM): Limit {tokens}, Used {used}, Requested {cost}."
                return *fails(429, "rate_limit_exceeded", message, "tokens"), {}
            admitted.append((now, cost))

    return answer


@contextmanager
def mock_server():
    """A server with `.url` that records `.requests`, each with path, body, prompt and key.

    A request gets the next of `.script`, else what `.answer(request)` returns, else a well-formed reply.
    Each is a name in FAULTS, or a (status, body) pair such as `says` and `fails` make. Headers may follow.
    """
    mock = SimpleNamespace(requests=[], script=[], answer=lambda request: None, front_page=(404, "Not found"))
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(*mock.front_page)

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompt = "".join(message["content"] for message in body.get("messages", []))
            key = self.headers.get("Authorization", "").removeprefix("Bearer ")
            request = SimpleNamespace(path=self.path, body=body, prompt=prompt, key=key)
            with lock:
                mock.requests.append(request)
                response = mock.script.pop(0) if mock.script else None
            response = response or mock.answer(request) or well_formed(request)
            self.reply(*FAULTS[response] if isinstance(response, str) else response)

        def reply(self, status, content, headers=None):
            if not status:
                return
            page = isinstance(content, str)
            data = (content if page else json.dumps(content)).encode()
            with suppress(ConnectionError):  # the client was interrupted
                self.send_response(status)
                self.send_header("Content-Type", "text/html" if page else "application/json")
                self.send_header("Content-Length", str(len(data)))
                for name, value in ({"retry-after-ms": "1"} if headers is None else headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        mock.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mock
        finally:
            server.shutdown()


@pytest.fixture
def mock(monkeypatch):
    """A mock server, in a process that has no keys."""
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "KMEM_LM2_KEY", "KMEM_JUDGE_KEY", "KMEM_MODERATION_KEY"):
        monkeypatch.delenv(name, raising=False)
    with mock_server() as server:
        yield server
