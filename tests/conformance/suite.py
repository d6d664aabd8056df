"""Each check as a test. `test_faulty_engines.py` shows that each of them can fail."""

from itertools import chain

import pytest

from samplerkit.testing.engine_checks import CHECKS
from tests.conformance.oracle import Oracle


class Conformance:
    """Subclass this as `Test...` and define the fixture `adapter`."""

    @pytest.fixture
    def oracle(self, adapter):
        return Oracle(adapter)


for check in chain(*CHECKS.values()):
    setattr(Conformance, f"test_{check.__name__}", staticmethod(check))
