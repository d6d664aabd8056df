"""All ranks of one engine, in this process or in an MPI worker (proxy.py at 003d6588)."""

import pickle
from itertools import count

from tensorrt_llm import models
from tensorrt_llm._torch.distributed import Distributed, Hang
from tensorrt_llm.executor.base_worker import BaseWorker, GenerationResult


class GenerationExecutorWorker(BaseWorker):
    def __init__(self, model, args, era, padding, scheduling):
        # As in the engine, a program that only talks to workers need not import the executor.
        from tensorrt_llm._torch.pyexecutor.model_engine import PyTorchModelEngine
        from tensorrt_llm._torch.pyexecutor.py_executor import PyExecutor
        from tensorrt_llm._torch.pyexecutor.sampler import TorchSampler
        from tensorrt_llm._torch.pyexecutor.scheduler import Scheduler

        super().__init__(args.num_postprocess_workers)
        self.args, self._child_ids = args, count(10**6)
        is_mixed = any(
            getattr(args, flag, False) for flag in ("mixed_sampler", "enable_mixed_sampler")
        )
        self.executors = [
            PyExecutor(
                PyTorchModelEngine(models.load(model)[0], era, args.speculative_config, padding),
                TorchSampler(era, is_mixed),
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
        of each stage, here by turns. From 1.1, each further sequence of `n` is a request too.
        """
        from tensorrt_llm._torch.pyexecutor.llm_request import LlmRequest

        self._results[request_id] = GenerationResult(params)
        children = 0 if params.use_beam_search else params.best_of - 1
        child_ids = [next(self._child_ids) for _ in range(children)]
        for executor in self.executors:
            dist = executor.dist
            if not self.args.enable_attention_dp or dist.tp_rank == request_id % dist.tp_size:
                own = pickle.loads(pickle.dumps(params)) if dist.rank else params
                request = LlmRequest(request_id, prompt, own)
                for child_id in child_ids:
                    request.create_child_request(child_id)
                executor.active_requests += [request, *request.child_requests]

    def await_responses(self):
        """One iteration on every rank."""
        for executor in reversed(self.executors):
            executor.dist.collectives.clear()
            executor.event_loop()
        for executor in self.executors:
            self._check_agreement(executor)
        first = self.executors[0]
        responses, first.responses = first.responses, []
        return self.send(responses)

    def _check_agreement(self, executor):
        """Ranks that share a forward pass or a collective wait for each other in it."""
        dist = executor.dist
        peer = self.executors[dist.tp_rank if self.args.enable_attention_dp else 0]
        ids, peers = ([r.py_request_id for r in each.active_requests] for each in (executor, peer))
        if ids != peers:
            raise Hang(f"rank {dist.rank} has requests {ids}, and rank {peer.dist.rank} {peers}")
        if dist.collectives != self.executors[dist.tp_group[0]].dist.collectives:
            raise Hang(f"rank {dist.rank} entered a collective alone")


class RemoteWorker:
    """The same, in another process."""

    def __init__(self, session, *arguments):
        self.session = session
        session.submit_sync(_start, *arguments)

    def enqueue_request(self, *arguments):
        self.session.submit_sync(_call, "enqueue_request", *arguments)

    def await_responses(self):
        return self.session.submit_sync(_call, "await_responses")[0]


_in_worker = []


def _start(*arguments):
    _in_worker.append(GenerationExecutorWorker(*arguments))


def _call(method, *arguments):
    return getattr(_in_worker[-1], method)(*arguments)
