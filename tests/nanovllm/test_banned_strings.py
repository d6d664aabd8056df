from nanovllm import SamplingParams

from samplerkit_nanovllm import attach
from tests.conformance import Adapter, Conformance
from tests.conformance.oracle import Oracle, with_made_up_words
from tests.support.nanovllm import generate, load_model
from tests.support.tokenizers import MADE_UP_WORDS


def test_a_banned_string():
    def run(jobs):
        params = [
            attach(SamplingParams(max_tokens=job.length), job.settings, MADE_UP_WORDS)
            for job in jobs
        ]
        return generate([job.prompt for job in jobs], params)

    oracle = with_made_up_words(Oracle(Adapter(run, load_model())))
    Conformance.test_a_banned_string_is_looked_for_in_the_reply_alone(oracle)
