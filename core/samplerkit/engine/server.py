"""Admission in a server: the policy as it is now, off the event loop, and counted."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from samplerkit.config.names import settings_in
from samplerkit.config.policy import Policy
from samplerkit.config.policy_file import Config
from samplerkit.engine.admission import admit
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.known_plans import KnownPlans, key_of
from samplerkit.engine.live_policy import LivePolicy
from samplerkit.engine.plan import Plan
from samplerkit.engine.request import Request
from samplerkit.errors import SettingsError
from samplerkit.text.folded import folded
from samplerkit.text.matcher import has_matcher_tables
from samplerkit.text.phrases import is_compiled
from samplerkit.text.vocabulary import Vocabulary

# Characters and list items. SillyTavern's usual settings have about 100.
_LIGHT = 512
# Seconds of rest for each second of work on large settings.
_REST = 4

_WATCHERS = {"loop_guard": True, "thinking_token_budget": 0, "parts_optional": True}
# A guard is refused without an end id, and the request's own may not have been seen yet.
_NO_END_YET = (-1,)

Result = TypeVar("Result")


class _Pace:
    """A thread shares the interpreter and the cores with the loop, so it rests between requests."""

    _rested = 0.0

    def run(self, work: Callable[[], Result]) -> Result:
        time.sleep(max(0, self._rested - time.monotonic()))
        start = time.thread_time()
        try:
            return work()
        finally:
            self._rested = time.monotonic() + _REST * (time.thread_time() - start)


class Server:
    """`capabilities()` are the engine's for a plain request. A policy must fit them."""

    def __init__(
        self,
        config: Config | None,
        capabilities: Callable[[], Capabilities],
        logger: logging.Logger,
    ) -> None:
        self._policy = LivePolicy(config, capabilities, logger)
        self._capabilities, self._known = capabilities, KnownPlans()
        self.read_vocabulary()
        self._compile_policys_phrases()
        # One thread each. More would only take the interpreter from the event loop, and with a
        # single queue, requests with large settings would hold up all the others.
        self._light = ThreadPoolExecutor(1, "samplerkit")
        self._heavy = ThreadPoolExecutor(1, "samplerkit-heavy")
        self._compiler = ThreadPoolExecutor(1, "samplerkit-compiler")
        self._heavy_pace, self._compiler_pace = _Pace(), _Pace()

    def read_vocabulary(self) -> None:
        """Make the tables that depend on the model alone. Much of that is in Python, and at a
        request it would hold up the event loop.
        """
        engine = self._capabilities()
        if (vocabulary := Vocabulary.if_readable(engine.tokenizer)) is not None:
            folded(vocabulary)
            # If the model's own markers are at fault, a request that needs them is told.
            with suppress(SettingsError):
                plan = admit(_WATCHERS, {}, replace(engine, runs_guard=True, no_guard=None))
                plan.watch_parcel(())

    def _compile_policys_phrases(self) -> None:
        """A long list takes a second, for which its first request need not wait."""
        policy, engine = self._policy.latest, self._capabilities()
        presets = (Request(model=name) for name in policy.presets)
        for request in (Request(), Request(calls_tools=True), *presets):
            if _has_new_phrases(plan := admit({}, policy, engine, request)):
                _build_tables(plan, ())

    def policy(self) -> Policy:
        """Read again if one of its files has changed. After a bad edit, the last good one."""
        return self._policy.current()

    def admit_now(
        self, fields: Mapping[str, Any], capabilities: Capabilities, request: Request
    ) -> Plan:
        """For an offline call, which has no event loop to hold up."""
        key, policy = key_of(fields, request), self.policy()
        if (plan := self._known.find(key, policy, capabilities)) is None:
            plan = admit(fields, policy, capabilities, request)
            self._known.keep(key, policy, plan)
        return plan

    async def admit(
        self,
        fields: Mapping[str, Any],
        capabilities: Capabilities,
        request: Request,
        end_ids: Collection[int] = (),
    ) -> Plan:
        """The plan, with its tables built for these end ids, so that starting a chain is quick."""
        key = key_of(fields, request, end_ids)
        if not self._policy.is_due and (
            known := self._known.find(key, self._policy.latest, capabilities)
        ):
            return known

        def work() -> tuple[Policy, Plan, bool]:
            policy = self.policy()
            plan = self._known.find(key, policy, capabilities)
            plan = plan or admit(fields, policy, capabilities, request)
            if not (is_slow := _has_new_phrases(plan)):
                _build_tables(plan, end_ids)
            return policy, plan, is_slow

        def compile_phrases(plan: Plan) -> None:
            # A request before it in this queue may have had the same list.
            if _has_new_phrases(plan):
                self._compiler_pace.run(lambda: _build_tables(plan, end_ids))
            _build_tables(plan, end_ids)

        run = asyncio.get_running_loop().run_in_executor
        if _size(fields) + _size(request.extra) <= _LIGHT:
            policy, plan, is_slow = await run(self._light, work)
        else:
            policy, plan, is_slow = await run(self._heavy, self._heavy_pace.run, work)
        if is_slow:
            await run(self._compiler, compile_phrases, plan)
        self._known.keep(key, policy, plan)
        return plan


def _build_tables(plan: Plan, end_ids: Collection[int]) -> None:
    plan.watch_parcel(end_ids)
    if plan.chain is not None:
        plan.start(end_ids=end_ids or _NO_END_YET)


def _has_new_phrases(plan: Plan) -> bool:
    """However short a list of banned strings is, compiling it reads the whole vocabulary."""
    phrases = plan.settings.banned_strings, plan.settings.banned_strings_match
    if not plan.settings.banned_strings:
        return False
    if plan.rewinds and not has_matcher_tables(*phrases):
        return True
    return not is_compiled(Vocabulary.of(plan.capabilities.tokenizer), *phrases)


def _size(fields: Any) -> int:
    """The number of fields, plus the length of our settings. It stops soon after `_LIGHT`."""
    if not isinstance(fields, Mapping):
        return 0
    size = len(fields)
    for value in settings_in(fields).values() if size <= _LIGHT else ():
        if isinstance(value, str | list):
            items = value if isinstance(value, list) and len(value) <= _LIGHT else ()
            size += len(value) + sum(len(item) for item in items if isinstance(item, str))
    return size
