"""The ranks of one engine, in this process or in an MPI worker (executor/proxy.py at 003d6588)."""

import pickle

from tensorrt_llm import models
from tensorrt_llm._torch.distributed import Distributed, Hang


class Ranks:
    def __init__(self, model, args, era, padding, scheduling):
        # As in the engine, a program that only talks to workers need not import the executor.
        from tensorrt_llm._torch.pyexecutor.model_engine import PyTorchModelEngine
        from tensorrt_llm._torch.pyexecutor.py_executor import PyExecutor
        from tensorrt_llm._torch.pyexecutor.sampler import TorchSampler
        from tensorrt_llm._torch.pyexecutor.scheduler import Scheduler

        self.args = args
        self.executors = [
            PyExecutor(
                PyTorchModelEngine(models.load(model)[0], era, args.speculative_config, padding),
                TorchSampler(era, getattr(args, "enable_mixed_sampler", None)),
                Scheduler(**scheduling),
                dist,
                args.disable_overlap_scheduler,
                args.enable_attention_dp,
            )
            for dist in Distributed.world(args.tensor_parallel_size, args.pipeline_parallel_size)
        ]

    def enqueue_request(self, request_id, prompt, params):
        """_torch/pyexecutor/py_executor.py at 04ff217b, `_fetch_new_requests`.

        Other ranks get pickled copies. Under attention data parallelism a request is on one rank
        of each stage, here by turns.
        """
        from tensorrt_llm._torch.pyexecutor.llm_request import LlmRequest

        for executor in self.executors:
            dist = executor.dist
            if not self.args.enable_attention_dp or dist.tp_rank == request_id % dist.tp_size:
                own = pickle.loads(pickle.dumps(params)) if dist.rank else params
                executor.active_requests.append(LlmRequest(request_id, prompt, own))

    def await_responses(self):
        """One iteration on every rank."""
        for executor in reversed(self.executors):
            executor.dist.collectives.clear()
            executor.event_loop()
        for executor in self.executors:
            self._check_agreement(executor)
        first = self.executors[0]
        responses, first.responses = first.responses, []
        return responses

    def _check_agreement(self, executor):
        """Ranks that share a forward pass or a collective wait for each other in it."""
        dist = executor.dist
        peer = self.executors[dist.tp_rank if self.args.enable_attention_dp else 0]
        ids, peers = ([r.py_request_id for r in each.active_requests] for each in (executor, peer))
        if ids != peers:
            raise Hang(f"rank {dist.rank} has requests {ids}, and rank {peer.dist.rank} {peers}")
        if dist.collectives != self.executors[dist.tp_group[0]].dist.collectives:
            raise Hang(f"rank {dist.rank} entered a collective alone")


class Proxy:
    """`Ranks` in one worker."""

    def __init__(self, session, *arguments):
        self.session = session
        session.submit_sync(_start, *arguments)

    def enqueue_request(self, *arguments):
        self.session.submit_sync(_call, "enqueue_request", *arguments)

    def await_responses(self):
        return self.session.submit_sync(_call, "await_responses")[0]


_in_worker = []


def _start(*arguments):
    _in_worker.append(Ranks(*arguments))


def _call(method, *arguments):
    return getattr(_in_worker[-1], method)(*arguments)
