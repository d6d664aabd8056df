"""Starting the real SGLang on loopback, with a small model."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import httpx

from tests.support.environment import MODEL, ROOT
from tests.support.vllm_engine import flags

SMALL = {
    "host": "127.0.0.1",
    "device": "cpu",
    "dtype": "float32",
    "attention_backend": "torch_native",
    "context_length": 256,
    "max_total_tokens": 1024,
    "max_running_requests": 4,
    # Nothing listens on it. Without one, the engine tries out ports on every interface.
    "nccl_port": 29517,
}


def small_model():
    """Its folder. Given its name, the engine would try for seconds to fetch files that it lacks."""
    from huggingface_hub import hf_hub_download

    for file in ("config.json", "generation_config.json", "model.safetensors"):
        path = hf_hub_download(MODEL, file)
    return str(Path(path).parent)


def read_steps(folder):
    """What `sglang_on_cpu/spy.py` has noted."""
    return [json.loads(line) for line in Path(folder, "spy").read_text().splitlines()]


def environment_in(folder):
    """A package that is installed in this folder is found too."""
    path = [str(folder), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "PYTHONPATH": os.pathsep.join(path),
        # For ninja, with which the engine builds its index of n-grams.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "SAMPLERKIT_TEST_SPY": f"{folder}/spy",
        # Torch's usual store listens on every interface.
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{folder}/store",
        # Compiling the sampler's few functions would take longer than all the tests.
        "TORCHDYNAMO_DISABLE": "1",
    }


class Server:
    def __init__(self, folder, environment, options):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url, self.folder = f"http://127.0.0.1:{port}", folder
        command = [sys.executable, "-m", "sglang.launch_server"]
        command += flags(SMALL | options | {"port": port})
        environment = os.environ | environment_in(folder) | dict(environment)
        with Path(folder, "log").open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    @property
    def log(self):
        return Path(self.folder, "log").read_text()

    def wait(self):
        deadline = time.monotonic() + 600
        while not self._is_up():
            assert self.process.poll() is None, self.log[-6000:]
            assert time.monotonic() < deadline, self.log[-6000:]
            time.sleep(0.3)
        return self

    def _is_up(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/ping", timeout=60).status_code == 200
        return False


@contextlib.contextmanager
def launch(folder, environment=(), **options):
    """Yields a `Server` that is still starting."""
    import psutil

    server = Server(folder, environment, options)
    try:
        yield server
    finally:
        # Asked to end, it would take seconds to see that no request is left.
        if server.process.poll() is None:
            main = psutil.Process(server.process.pid)
            for process in [main, *main.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        server.process.wait()
        print(server.log[-6000:])


@contextlib.contextmanager
def offline(folder, environment=(), **options):
    """As it shuts down, the engine ends every child of this process."""
    import sglang

    with patch.dict(os.environ, environment_in(folder) | dict(environment)):
        # When its scheduler fails, the engine's own handler kills this process without a word.
        engine = sglang.Engine(**SMALL | options, custom_sigquit_handler=_scheduler_failed)
        try:
            yield engine
        finally:
            engine.shutdown()


def _scheduler_failed(*_):
    raise RuntimeError("SGLang's scheduler has failed")
