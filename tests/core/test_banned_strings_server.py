"""`banned_strings` at a server's admission: the policy, and who waits for a new list."""

import asyncio
import logging
import threading

import pytest

from samplerkit.engine import Capabilities, Request, Vocabulary, admit, load_policy
from samplerkit.engine.http import Server
from samplerkit.text import phrases
from tests.support.tokenizers import MADE_UP_WORDS

ENGINE = Capabilities(tokenizer=MADE_UP_WORDS)
OURS, SENT = {"banned_strings": ["ours"]}, {"banned_strings": ["sent"]}


@pytest.mark.parametrize(
    ("policy", "sent", "expected"),
    [
        (OURS, {}, ("ours",)),
        (OURS, SENT, ("sent",)),
        (OURS, {"banned_strings": []}, ("ours",)),
        ({"force": OURS}, SENT, ("ours",)),
        ({"force": OURS}, {"banned_strings": []}, ("ours",)),
        ({"presets": {"rp": OURS}}, {"preset": "rp"}, ("ours",)),
    ],
)
def test_a_policy(policy, sent, expected):
    assert admit(sent, load_policy(policy), ENGINE).settings.banned_strings == expected


def test_a_list_that_the_engine_applies_itself_replaces_the_default():
    engine = Capabilities(tokenizer=MADE_UP_WORDS, own_samplers=["banned_strings"])
    assert admit({}, OURS, engine, Request(extra=SENT)).chain is None
    forced = admit({}, load_policy({"force": OURS}), engine, Request(extra=SENT))
    assert forced.chain.banned_strings == ("ours",)


def test_a_policys_lists_are_compiled_at_start():
    vocabulary = Vocabulary("abc", (), lambda _: [])
    default, for_tools, preset = ({"banned_strings": [text]} for text in ("ab", "bc", "ca"))
    policy = default | {"for_tools": for_tools, "presets": {"rp": {"force": preset}}}
    Server(policy, lambda: Capabilities(tokenizer=vocabulary), logging.getLogger())
    compiled = [phrases.is_compiled(vocabulary, (it,), "start") for it in ("ab", "bc", "ca", "cc")]
    assert compiled == [True, True, True, False]


def test_a_server_without_a_tokenizer_refuses_them():
    with pytest.raises(ValueError, match="banned_strings needs a tokenizer"):
        admit(SENT, {}, Capabilities())


@pytest.mark.parametrize("count", [1, 2500])
def test_no_other_request_waits_for_a_new_list_which_is_compiled_once(monkeypatch, count):
    engine = Capabilities(tokenizer=Vocabulary("abc", (), lambda _: []))
    server = Server(None, lambda: engine, logging.getLogger())
    known, new = ({"banned_strings": [f"{name} {n}" for n in range(count)]} for name in "ab")
    started, release, threads, real = threading.Event(), threading.Event(), [], phrases.folded

    def held_up(vocabulary):
        threads.append(threading.current_thread())
        started.set()
        assert release.wait(60)
        return real(vocabulary)

    async def scene():
        await server.admit(known, engine, Request())
        monkeypatch.setattr(phrases, "folded", held_up)
        slow = asyncio.gather(*(server.admit(new, engine, Request()) for _ in range(3)))
        assert await asyncio.to_thread(started.wait, 60)
        for fields in (known, {"dry_multiplier": 1}):
            await server.admit(fields, engine, Request(), end_ids=[1])
        assert not slow.done()
        release.set()
        for plan in await slow:
            plan.start(end_ids=[2])

    asyncio.run(scene())
    assert len(threads) == 1
    assert threads[0] is not threading.main_thread()
