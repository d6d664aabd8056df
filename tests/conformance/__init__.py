"""The rules that hold in every engine, as one suite. An engine joins with one fixture:

from tests.conformance import Adapter, Conformance

class TestConformance(Conformance):
    @pytest.fixture
    def adapter(self, llm, tokenizer):
        return Adapter(partial(generate, llm), reference.load_model(), tokenizer)

`adapter.py` says what `generate` must do.
"""

import pytest

pytest.register_assert_rewrite("tests.conformance.suite", "tests.conformance.oracle")

from tests.conformance.adapter import Adapter, Request  # noqa: E402
from tests.conformance.suite import Conformance  # noqa: E402

__all__ = ["Adapter", "Conformance", "Request"]
