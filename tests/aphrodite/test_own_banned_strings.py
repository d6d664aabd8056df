"""Who applies `banned_strings`. The engine's own sampler is in 0.24, under one scheduler."""

from types import SimpleNamespace

import pytest
from aphrodite import SamplingParams

from samplerkit import SettingsError
from samplerkit.engine import Capabilities, Request, admit, load_policy
from samplerkit_vllm import payload
from samplerkit_vllm.aphrodite.engine import APHRODITE
from samplerkit_vllm.front_end import params_for_engine
from tests.aphrodite.offline import BEFORE_0_24
from tests.support.tokenizers import MADE_UP_WORDS

XARGS = {"banned_strings": ["a"], "banned_strings_case_sensitive": False}


def admitted(scheduler, xargs):
    """The plan under a default list, and the parameters that the engine would get."""
    config = SimpleNamespace(
        scheduler_config=SimpleNamespace(get_scheduler_cls=lambda: scheduler),
        structured_outputs_config=None,
    )
    params = SamplingParams(extra_args=xargs)
    engine = APHRODITE.for_request(Capabilities(tokenizer=MADE_UP_WORDS), config, params, False)
    plan = admit({}, load_policy({"banned_strings": ["default"]}), engine, Request(extra=xargs))
    return plan, params_for_engine(APHRODITE, params, plan)


@pytest.fixture
def rewinding():
    if BEFORE_0_24:
        return type("PhraseScheduler", (), {})
    from aphrodite.v1.phrase_guard.scheduler import PhraseScheduler

    return PhraseScheduler


def test_under_its_scheduler_the_engine_alone_gets_the_list(rewinding):
    plan, params = admitted(rewinding, XARGS)
    assert plan.chain is None
    assert params.extra_args.items() >= XARGS.items()
    assert not payload.unadmitted(params)
    with pytest.raises(SettingsError, match=r"loop_guard .* own banned_strings"):
        admitted(rewinding, XARGS | {"loop_guard": True})


def test_otherwise_the_chain_alone_gets_it(rewinding):
    plan, params = admitted(object, XARGS)
    assert plan.chain.banned_strings == ("a",)
    assert "banned_strings" not in params.extra_args
    assert admitted(rewinding, {})[0].chain.banned_strings == ("default",)
