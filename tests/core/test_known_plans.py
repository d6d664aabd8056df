"""A server answers a repeated request with the plan that it has, but never with a stale one."""

import asyncio
import logging
from dataclasses import replace

import pytest

from samplerkit import SettingsError
from samplerkit.engine import Capabilities, Request, live_policy
from samplerkit.engine.http import Server
from samplerkit.errors import SettingsWarning

ENGINE, DRY = Capabilities(), {"dry_multiplier": 0.8}


def server_with(config=None):
    return Server(config, lambda: ENGINE, logging.getLogger("samplerkit"))


@pytest.fixture(params=["offline", "served"])
def plan_of(request):
    def plan_of(server, fields, engine=ENGINE, **facts):
        if request.param == "offline":
            return server.admit_now(fields, engine, Request(**facts))
        return asyncio.run(server.admit(fields, engine, Request(**facts)))

    return plan_of


def test_only_the_same_request_to_the_same_engine_gets_the_same_plan(plan_of):
    server, ids = server_with({"for_tools": {"min_p": 0.5}}), [1]
    fields = DRY | {"dry_breaker_ids": ids}
    first = plan_of(server, fields | {"prompt": "a"})
    assert plan_of(server, fields | {"prompt": "b"}) is first
    assert plan_of(server, fields, calls_tools=True).settings.min_p == 0.5
    with pytest.raises(SettingsError, match="beams"):
        plan_of(server, fields, replace(ENGINE, no_chain="beams"))
    ids.append(2)
    assert plan_of(server, fields).settings.dry_breaker_ids == (1, 2)


def test_an_edit_of_the_policy_reaches_a_repeated_request(plan_of, tmp_path, monkeypatch):
    monkeypatch.setattr(live_policy, "RELOAD_AFTER", 0)
    (path := tmp_path / "policy.yaml").write_text("min_p: 0.1")
    server = server_with(str(path))
    assert plan_of(server, DRY).settings.min_p == 0.1
    path.write_text("min_p: 0.25")
    assert plan_of(server, DRY).settings.min_p == 0.25


def test_each_repeat_is_warned_and_gets_a_key_of_its_own(plan_of):
    server, keys = server_with(), set()
    for _ in range(2):
        with pytest.warns(SettingsWarning, match="skew"):
            keys.add(plan_of(server, {"xtc_probability": 0.5, "skew": 1}).start().key)
    assert len(keys) == 2


def test_another_plugins_object_among_the_fields_does_no_harm(plan_of):
    assert plan_of(server_with(), DRY, extra={"theirs": lambda: 0}).settings.dry_multiplier == 0.8
