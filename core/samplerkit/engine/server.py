"""Admission in a server: the policy as it is now, off the event loop, and counted."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from samplerkit.config.policy import Policy
from samplerkit.config.policy_file import Config, load_policy
from samplerkit.config.reading import settings_in
from samplerkit.engine.admission import admit
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.plan import Plan
from samplerkit.engine.reports import describe
from samplerkit.engine.request import Request
from samplerkit.errors import SettingsError
from samplerkit.text.folded import folded
from samplerkit.text.phrases import is_compiled
from samplerkit.text.vocabulary import Vocabulary

# Seconds between two looks at the policy's files.
RELOAD_AFTER = 1.0
# Characters and list items. SillyTavern's usual settings have about 100.
_LIGHT = 512
# Seconds of rest for each second of work on large settings.
_REST = 4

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
        self._config, self._capabilities, self._logger = config, capabilities, logger
        self._policy, self._fault, self._lock = Policy(), "", threading.Lock()
        if config is not None:
            self._load(config)
        # This part of compiling banned strings is in Python, and would hold up the event loop.
        if (vocabulary := Vocabulary.if_readable(capabilities().tokenizer)) is not None:
            folded(vocabulary)
        self._seen, self._looked = self._versions(), time.monotonic()
        # One thread each. More would only take the interpreter from the event loop, and with a
        # single queue, requests with large settings would hold up all the others.
        self._light = ThreadPoolExecutor(1, "samplerkit")
        self._heavy = ThreadPoolExecutor(1, "samplerkit-heavy")
        self._compiler = ThreadPoolExecutor(1, "samplerkit-compiler")
        self._heavy_pace, self._compiler_pace = _Pace(), _Pace()

    def policy(self) -> Policy:
        """Read again if one of its files has changed. After a bad edit, the last good one."""
        is_due = self._policy.files and time.monotonic() >= self._looked + RELOAD_AFTER
        if is_due and self._config is not None and self._lock.acquire(blocking=False):
            try:
                self._looked, versions = time.monotonic(), self._versions()
                # A bad edit may be mended in a file that the last good policy does not name.
                if versions != self._seen or self._fault:
                    self._seen = versions
                    self._load(self._config, is_edit=True)
                    self._fault = ""
            except SettingsError as error:
                if self._fault != str(error):
                    self._logger.error("samplerkit keeps its last good policy: %s", error)
                self._fault = str(error)
            finally:
                self._lock.release()
        return self._policy

    async def admit(
        self,
        fields: Mapping[str, Any],
        capabilities: Capabilities,
        request: Request,
        end_ids: Collection[int] = (),
    ) -> Plan:
        """The plan, with its tables built for these end ids, so that starting a chain is quick."""

        def build(plan: Plan) -> None:
            if plan.chain is not None:
                # A guard is refused without any, and the request's own may not have been seen yet.
                plan.start(end_ids=end_ids or [-1] * bool(plan.chain.loop_guard))

        def work() -> tuple[Plan, bool]:
            plan = admit(fields, self.policy(), capabilities, request)
            if not (is_slow := _has_new_phrases(plan)):
                build(plan)
            return plan, is_slow

        def compile_phrases(plan: Plan) -> None:
            # A request before it in this queue may have had the same list.
            if _has_new_phrases(plan):
                self._compiler_pace.run(lambda: build(plan))
            build(plan)

        run = asyncio.get_running_loop().run_in_executor
        if _size(fields) + _size(request.extra) <= _LIGHT:
            plan, is_slow = await run(self._light, work)
        else:
            plan, is_slow = await run(self._heavy, self._heavy_pace.run, work)
        if is_slow:
            await run(self._compiler, compile_phrases, plan)
        return plan

    def _load(self, config: Config, is_edit: bool = False) -> None:
        policy, engine = load_policy(config, self._policy.is_strict, is_edit), self._capabilities()
        # A policy under which every request of some kind would be refused is a bad one.
        kinds = {"": Request(), "for_tools: ": Request(calls_tools=True)}
        kinds |= {f"presets: {name}: ": Request(model=name) for name in policy.presets}
        for place, request in kinds.items():
            try:
                admit({}, policy, engine, request)
            except SettingsError as error:
                raise SettingsError(f"{place}{error}") from None
        self._policy = policy
        self._logger.info("samplerkit's policy: %s", describe(policy))

    def _versions(self) -> list[tuple[int, int] | None]:
        versions: list[tuple[int, int] | None] = []
        for path in self._policy.files:
            try:
                status = path.stat()
                versions.append((status.st_mtime_ns, status.st_size))
            except OSError:
                versions.append(None)
        return versions


def _has_new_phrases(plan: Plan) -> bool:
    """However short a list of banned strings is, compiling it reads the whole vocabulary."""
    if plan.chain is None or not plan.chain.banned_strings:
        return False
    return not is_compiled(Vocabulary.of(plan.capabilities.tokenizer), plan.chain.banned_strings)


def _size(fields: Any) -> int:
    """Of the settings among the fields. It stops counting soon after `_LIGHT`."""
    size = 0
    for value in settings_in(fields).values() if isinstance(fields, Mapping) else ():
        if isinstance(value, str | list):
            items = value[:_LIGHT] if isinstance(value, list) else ()
            size += len(value) + sum(len(item) for item in items if isinstance(item, str))
    return size
