"""A program or a file made for the released samplerkit still works."""

import base64
import json
import pickle

import pydantic
import pytest

from samplerkit import Settings, steps
from tests.release import stored
from tests.release.surface import STORED, surface
from tests.support.environment import CASES

RELEASED = json.loads((CASES / "released.json").read_text())


@pytest.fixture(scope="module")
def now():
    return surface()


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_name_takes_its_arguments_and_new_ones_are_optional(now, name):
    old, new = RELEASED["signatures"][name], now["signatures"][name]
    by_position = [parameter for parameter in old if not parameter.startswith("*")]
    assert new[: len(by_position)] == by_position
    assert set(old) <= set(new)
    assert all(parameter.endswith("=") for parameter in set(new) - set(old))


@pytest.mark.parametrize("part", ["flags", "patches"])
def test_no_name_has_gone(now, part):
    assert set(RELEASED[part]) <= set(now[part])


def test_settings_and_presets_mean_what_they_did(now):
    assert RELEASED["defaults"].items() <= now["defaults"].items()
    # A corrected result: without these, DRY corrupts what a reply has to copy.
    words = {"dry_whole_words": True, "dry_whole_words_optional": True}
    calls = {"in_tool_call": {"dry_multiplier": 0, "xtc_probability": 0}, "parts_optional": True}
    corrected = {name: RELEASED["presets"][name] | words | calls for name in ("chat", "creative")}
    corrected["chat"]["dry_spares_copies"] = True
    assert now["presets"] == RELEASED["presets"] | corrected


def test_a_stored_pickle_opens_whole():
    settings = pickle.loads(base64.b64decode(RELEASED["pickle"]))
    assert settings == Settings(**STORED)
    assert settings.model_dump() == Settings(**STORED).model_dump()
    assert [step.name for step in steps.active_steps(settings)] == ["dry"]


def test_a_seed_gives_the_tokens_that_it_did(now):
    assert now["seeded"] == RELEASED["seeded"]


def test_a_subclass_has_its_own_defaults_and_validators():
    class Mine(Settings):
        temperature: float = 0.7

        @pydantic.model_validator(mode="after")
        def is_cool(self):
            assert self.temperature < 2
            return self

    assert Mine(top_k=3).temperature == 0.7
    with pytest.raises(pydantic.ValidationError):
        Mine(temperature=2)


def test_what_was_stored_in_format_2_opens_whole():
    then = json.loads((CASES / "stored_2.json").read_text())
    settings = pickle.loads(base64.b64decode(then["pickle"]))
    assert settings.model_dump() == Settings(**stored.SETTINGS).model_dump()
    assert settings == Settings(**stored.SETTINGS)
    assert [*stored.plans()] == then["plans"]
