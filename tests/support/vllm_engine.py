"""Starting the real vLLM or a fork, in this process or as a server, with a small model."""

import contextlib
import gc
import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import httpx

from tests.support.environment import MODEL

SMALL = {
    "dtype": "float32",
    "enforce_eager": True,
    "max_model_len": 256,
    "max_num_seqs": 4,
    "kv_cache_memory_bytes": 128 << 20,
}


@contextlib.contextmanager
def offline(package="vllm", **options):
    llm = importlib.import_module(package).LLM(MODEL, **SMALL | options)
    try:
        yield llm
    finally:
        llm.llm_engine.engine_core.shutdown()
        vars(llm).clear()
        gc.collect()


@contextlib.contextmanager
def on_runner(version, package="vllm", **options):
    """An offline engine under Model Runner V1 or V2."""
    envs = importlib.import_module(f"{package}.envs")
    with patch.dict(os.environ, {f"{package.upper()}_USE_V2_MODEL_RUNNER": str(version - 1)}):
        envs.disable_envs_cache()
        with offline(package, **options) as llm:
            assert hasattr(model_runner(llm), "req_states") == (version == 2)
            yield llm
    envs.disable_envs_cache()


def engine_core(llm):
    return llm.llm_engine.engine_core.engine_core


def model_runner(llm):
    return engine_core(llm).model_executor.driver_worker.worker.model_runner


def flags(options):
    for name, value in options.items():
        yield f"--{name.replace('_', '-')}"
        if isinstance(value, tuple):
            yield from value
        elif value is not True:
            yield value if isinstance(value, str) else json.dumps(value)


@contextlib.contextmanager
def serve(environment=(), **options):
    """Yields the base URL of `vllm serve`, on loopback."""
    with launch(environment, **options) as ready:
        yield ready()


@contextlib.contextmanager
def launch(environment=(), program=None, log=None, **options):
    """Yields a function that waits for the server and returns its URL. Tests can run meanwhile."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [*(program or [Path(sys.executable).with_name("vllm")]), "serve", MODEL]
    command += flags(SMALL | options | {"host": "127.0.0.1", "port": port})
    environment = os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"} | dict(environment)
    with log.open("w") if log else tempfile.NamedTemporaryFile("w+", prefix="vllm-serve-") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

        def ready():
            deadline = time.monotonic() + 400
            while not is_up(url):
                starting = server.poll() is None and time.monotonic() < deadline
                assert starting, Path(log.name).read_text()[-6000:]
                time.sleep(0.3)
            return url

        try:
            yield ready
        finally:
            server.terminate()
            server.wait(60)
            print(Path(log.name).read_text()[-6000:])


def is_up(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{url}/health").status_code == 200
    return False
