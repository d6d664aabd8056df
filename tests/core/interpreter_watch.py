"""Watching Triton's interpreter: the paths that kernels take, and what would race on a GPU."""

from collections import defaultdict
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
from triton.runtime.interpreter import GridExecutor, InterpretedFunction, InterpreterBuilder


@contextmanager
def paths_taken():
    """Yields a set that fills with the names of the functions that are called.

    One whose first argument is a line is there as "name of a list" or "name of a row" too.
    """
    names, call = set(), InterpretedFunction.__call__

    def noting(function, *args, **kwargs):
        names.add(name := function.fn.__name__)
        if args and hasattr(args[0], "is_list"):
            names.add(f"{name} of a {'list' if args[0].is_list.handle.data.all() else 'row'}")
        return call(function, *args, **kwargs)

    with patch.object(InterpretedFunction, "__call__", noting):
        yield names


class _Accesses:
    """The addresses that one launch has loaded and stored."""

    def __init__(self, found):
        self.found = found
        self.loaded, self.stored = defaultdict(set), defaultdict(set)
        self.barrier()

    def barrier(self):
        self.recently_loaded, self.recently_stored, self.last_load = set(), set(), None

    def note(self, program, pointers, mask, is_store):
        if program not in self.loaded:
            self.barrier()
        self.loaded.setdefault(program, set())
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)].tolist()
        if self.recently_stored.intersection(addresses):
            self.found.add("a word is used after a store, with no barrier")
        if not is_store:
            self.loaded[program].update(addresses)
            self.recently_loaded.update(addresses)
            self.last_load = pointers.data
            return
        # A lane may store to the word that it has just loaded itself.
        is_own = np.array_equal(self.last_load, pointers.data)
        if self.recently_loaded.intersection(addresses) and not is_own:
            self.found.add("a word is stored after a load, with no barrier")
        if len(set(addresses)) < len(addresses):
            self.found.add("two lanes store one word")
        self.stored[program].update(addresses)
        self.recently_stored.update(addresses)

    def compare_programs(self):
        for program, stored in self.stored.items():
            for other in self.loaded.keys() - {program}:
                if stored & self.loaded[other] or stored & self.stored.get(other, set()):
                    self.found.add("one program uses a word that another stores")


@contextmanager
def races():
    """Yields a set that fills with the kinds of race that the launches within would have."""
    found, launches = set(), []
    launch, load, store = (
        GridExecutor.__call__,
        InterpreterBuilder.create_masked_load,
        InterpreterBuilder.create_masked_store,
    )

    def launching(*args, **kwargs):
        launches.append(_Accesses(found))
        launch(*args, **kwargs)
        launches.pop().compare_programs()

    def loading(builder, pointers, mask, *rest):
        launches[-1].note(builder.grid_idx, pointers, mask, is_store=False)
        return load(builder, pointers, mask, *rest)

    def storing(builder, pointers, value, mask, *rest):
        launches[-1].note(builder.grid_idx, pointers, mask, is_store=True)
        return store(builder, pointers, value, mask, *rest)

    with ExitStack() as patches:
        patches.enter_context(patch.object(GridExecutor, "__call__", launching))
        patches.enter_context(
            patch.multiple(
                InterpreterBuilder,
                create_masked_load=loading,
                create_masked_store=storing,
                create_barrier=lambda _: launches[-1].barrier(),
            )
        )
        yield found
