"""What the executor uses of `self.dist` (pyexecutor/py_executor.py at fef56e83 and 11790e7d).

Ranks take turns, the highest first. Where real ones would wait for ever, these raise `Hang`.
"""

import pickle
from collections import defaultdict, deque


class Hang(RuntimeError):
    pass


class Distributed:
    def __init__(self, rank, tp_size, pp_size, mail):
        self.rank, self.tp_size, self.pp_size, self._mail = rank, tp_size, pp_size, mail
        self.pp_rank, self.tp_rank = divmod(rank, tp_size)
        self.world_size = tp_size * pp_size
        self.is_last_pp_rank = self.pp_rank == pp_size - 1
        self.tp_group = range(rank - self.tp_rank, rank - self.tp_rank + tp_size)
        self.collectives = []  # Those of this turn, in order.

    @classmethod
    def world(cls, tp_size, pp_size):
        mail = defaultdict(deque)
        return [cls(rank, tp_size, pp_size, mail) for rank in range(tp_size * pp_size)]

    def isend_object(self, payload, dest):
        self._mail[self.rank, dest].append(pickle.dumps(payload))

    def recv_object(self, src):
        if not self._mail[src, self.rank]:
            raise Hang(f"rank {self.rank} waits for a message that rank {src} never sends")
        return pickle.loads(self._mail[src, self.rank].popleft())

    def tp_gather(self, payload):
        self.collectives.append("tp_gather")
        root, *others = self.tp_group
        if self.rank != root:
            return self.isend_object(payload, root)
        return [payload, *map(self.recv_object, others)]
