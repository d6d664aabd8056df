"""Someone else's logits processor, installed by entry point, for vLLM and its forks."""

import contextlib
import sys
from unittest.mock import patch


class Spy:
    """Notes the output ids at each step of the one request that has "spy" in its extra_args."""

    seen = None

    def __init__(self, *_):
        self._output = None

    @classmethod
    def validate_params(cls, _):
        pass

    def is_argmax_invariant(self):
        return False

    def update_state(self, batch_update):
        for _, params, _, output in batch_update.added if batch_update else ():
            if "spy" in (params.extra_args or {}):
                self._output = output

    def apply(self, logits):
        if self._output is not None and Spy.seen is not None:
            Spy.seen.append(list(self._output))
        return logits


@contextlib.contextmanager
def installed(package, folder):
    (info := folder / "spy-0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: spy\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[{package}.logits_processors]\nspy = {__name__}:Spy\n")
    with patch.object(sys, "path", [*sys.path, str(folder)]):
        yield
