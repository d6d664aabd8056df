import os
import pickle
import subprocess
import sys

WORKER = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
task, args = pickle.load(sys.stdin.buffer)
pickle.dump(task(*args), sys.stdout.buffer)
"""


class MpiPoolSession:
    """One fresh interpreter, which inherits `sys.path` and the engine's own variables only."""

    def __init__(self):
        self._start_mpi_pool()

    def _start_mpi_pool(self):
        self.env = {k: v for k, v in os.environ.items() if k.startswith(("TLLM", "TRTLLM"))}

    def submit_sync(self, task, *args):
        work = pickle.dumps(sys.path) + pickle.dumps((task, args))
        command = [sys.executable, "-c", WORKER]
        done = subprocess.run(command, input=work, env=self.env, stdout=subprocess.PIPE, check=True)
        return [pickle.loads(done.stdout)]
