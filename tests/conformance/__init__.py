"""The checks of `samplerkit.testing`, as one test each and against the plain definitions.

An engine joins with one fixture:

class TestConformance(Conformance):
    @pytest.fixture
    def adapter(self, llm, tokenizer):
        return Adapter(partial(generate, llm), reference.load_model(), tokenizer)
"""

from samplerkit.testing import Job as Request
from tests.conformance.oracle import adapter_for_model as Adapter
from tests.conformance.suite import Conformance

__all__ = ["Adapter", "Conformance", "Request"]
