"""A real mpi4py pool, started as at 00a1352a. cc4777e9 differs in passing no `env`."""

import os
import sys

from tensorrt_llm.bindings.BuildInfo import ENABLE_MULTI_DEVICE

if ENABLE_MULTI_DEVICE:
    from mpi4py.futures import MPIPoolExecutor


class MpiPoolSession:
    def __init__(self, n_workers, passes_env=True):
        self.n_workers, self._passes_env = n_workers, passes_env
        self._start_mpi_pool()

    def _start_mpi_pool(self):
        env = {k: v for k, v in os.environ.items() if k.startswith(("TLLM", "TRTLLM"))}
        options = {"env": env} if self._passes_env else {}
        self.mpi_pool = MPIPoolExecutor(max_workers=self.n_workers, path=sys.path, **options)

    def submit_sync(self, task, *args, **kwargs):
        futures = [self.mpi_pool.submit(task, *args, **kwargs) for _ in range(self.n_workers)]
        return [future.result() for future in futures]

    def shutdown(self):
        self.mpi_pool.shutdown()
