"""llama-server and Ollama, each started for one test on a loopback port of its own."""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from programs import ORACLES, TIMEOUT_SECONDS, run

LOOPBACK = "127.0.0.1"


def free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def request(port, path, /, **body):
    """The JSON of the reply, be it an error. A body makes it a POST."""
    connection = HTTPConnection(LOOPBACK, port, timeout=TIMEOUT_SECONDS)
    try:
        method, data = ("POST", json.dumps(body)) if body else ("GET", None)
        headers = {"Content-Type": "application/json"}
        connection.request(method, "/" + path.lstrip("/"), data, headers)
        return json.load(connection.getresponse())
    finally:
        connection.close()


@contextmanager
def serving(command, is_ready, **options):
    """Runs a server, from when `is_ready()` holds to the end of the block."""
    words = [str(word) for word in command]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(words, stdout=log, stderr=log, **options) as server,
    ):
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while True:
                assert server.poll() is None, f"{' '.join(words)} has exited"
                assert time.monotonic() < deadline, f"{' '.join(words)} does not answer"
                with suppress(ConnectionError):
                    if is_ready():
                        break
                time.sleep(0.05)
            yield
        finally:
            server.terminate()
            server.wait()
            log.seek(0)
            print(log.read()[-6000:])  # pytest shows it if the test fails


@contextmanager
def llama_server(gguf, *options):
    """Yields ask(path, **body), which returns the reply's JSON, as of ask("tokenize", content="a").

    It has one thread and a context of 512 tokens, unless `options` say otherwise.
    """
    port = free_port()
    ask = partial(request, port)
    command = [ORACLES / "bin/llama-server", "--model", gguf, "--host", LOOPBACK, "--port", port]
    small = {"LLAMA_ARG_THREADS": "1", "LLAMA_ARG_CTX_SIZE": "512", "LLAMA_ARG_N_PARALLEL": "1"}
    with serving(
        [*command, "--offline", *options],
        lambda: ask("health").get("status") == "ok",
        env=os.environ | small,
    ):
        yield ask


class Ollama:
    def __init__(self, home):
        port = free_port()
        self.home = home
        self.ask = partial(request, port)
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "OLLAMA_HOST": f"{LOOPBACK}:{port}",
            "OLLAMA_MODELS": str(home / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_CONTEXT_LENGTH": "512",
            # Or its kernels would find llama.cpp's library of the same name first, and crash.
            "LD_PRELOAD": str(ORACLES / "lib/ollama/libggml-base.so.0"),
        }

    def command(self, *arguments):
        return run(ORACLES / "bin/ollama", *arguments, env=self.environment, input="").stdout

    def create(self, name, gguf, **parameters):
        """From a Modelfile that has only the file, one thread and these parameters."""
        settings = [f"PARAMETER {key} {value}" for key, value in parameters.items()]
        modelfile = self.home / "Modelfile"
        modelfile.write_text("\n".join([f'FROM "{gguf}"', "PARAMETER num_thread 1", *settings]))
        self.command("create", name, "--file", modelfile)

    def run(self, name, prompt):
        """What `ollama run` prints."""
        self.command("show", name)  # `run` would try to pull a model that is not there
        return self.command("run", "--nowordwrap", name, prompt)


@contextmanager
def ollama_server():
    """Yields an Ollama with no models, and with a home folder that ends with it."""
    with tempfile.TemporaryDirectory() as home:
        ollama = Ollama(Path(home))
        with serving(
            [ORACLES / "bin/ollama", "serve"],
            lambda: "version" in ollama.ask("api/version"),
            env=ollama.environment,
        ):
            yield ollama
