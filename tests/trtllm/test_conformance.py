import pytest

from samplerkit_trtllm import sampling_params
from tests.conformance import Adapter, Conformance
from tests.support import reference
from tests.trtllm.toys import tokens


@pytest.fixture(scope="module")
def model():
    return reference.tiny_model()


class TestConformance(Conformance):
    """In the overlap loop, with chunked prefill, and with each request pickled as for a worker."""

    @pytest.fixture
    def adapter(self, trtllm, model):
        llm = trtllm.LLM(trtllm.models.from_transformers(model), pickles=True, chunk_size=16)

        def start(request):
            params = sampling_params(
                request.settings, llm, max_tokens=request.length, guided_decoding=request.allowed
            )
            prompt = request.prompt_with(lambda token: token + model.config.vocab_size)
            return llm.generate_async(prompt, params)

        return Adapter(lambda requests: [*map(tokens, [*map(start, requests)])], model)
