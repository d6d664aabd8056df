"""A server's policy as it is now: read again after each edit, and tried before it is taken."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

from samplerkit.config.bans import MOST_BANS
from samplerkit.config.places import errors_in
from samplerkit.config.policy import BUDGETS, Policy
from samplerkit.config.policy_file import Config, load_policy
from samplerkit.config.presets.files import Files
from samplerkit.engine.admission import admit
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.reports import describe
from samplerkit.engine.request import Request
from samplerkit.text.vocabulary import Vocabulary

# Seconds between two looks at the policy's files.
RELOAD_AFTER = 1.0
# For trying a policy without a server. What this engine refuses, every real one does.
ABLE_ENGINE = Capabilities(
    tokenizer=Vocabulary([], (), lambda _: []),
    runs_guard=True,
    rewinds=True,
    fails_alone=True,
    defers_stops=True,
    knows_max_tokens=True,
    budgets=BUDGETS,
    most_bans=MOST_BANS,
)


class LivePolicy:
    """Raises `SettingsError` if the first policy is bad. `capabilities()` are the engine's."""

    def __init__(
        self,
        config: Config | None,
        capabilities: Callable[[], Capabilities],
        logger: logging.Logger,
    ) -> None:
        self._config, self._capabilities, self._logger = config, capabilities, logger
        self.latest, self._files, self._lock = Policy(), Files(), threading.Lock()
        if config is not None:
            self._load(config)
        self._looked = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether `current` would look at the files."""
        return self._config is not None and time.monotonic() >= self._looked + RELOAD_AFTER

    def current(self) -> Policy:
        """After a bad edit, the last good one. While another thread looks, the one before."""
        if self._config is not None and self.is_due and self._lock.acquire(blocking=False):
            try:
                if self._files.have_changed():
                    self._load(self._config)
            except Exception as error:
                # Whatever is wrong with the file, it is not the fault of this request.
                self._logger.error("samplerkit keeps its last good policy: %s", error)
            finally:
                self._looked = time.monotonic()
                self._lock.release()
        return self.latest

    def _load(self, config: Config) -> None:
        # If this fails, the files that it has opened are those in which the fault can be mended.
        self._files = Files()
        policy = load_policy(config, self._files)
        try_policy(policy, self._capabilities())
        self.latest = policy
        self._logger.info("samplerkit's policy: %s", describe(policy))


def try_policy(policy: Policy, engine: Capabilities) -> None:
    """Refuse a policy under which the engine would refuse every request of some kind."""
    admit({}, policy, engine, Request())
    with errors_in("for_tools"):
        admit({}, policy, engine, Request(calls_tools=True))
    for name in policy.presets:
        with errors_in(f"presets: {name}"):
            admit({}, policy, engine, Request(model=name))
