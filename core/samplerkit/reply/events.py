"""What the watchers have done, for an operator's log."""

import logging

from samplerkit.reply.verdicts import Event

_DEEDS = {
    "end": "ended",
    "close": "closed the thinking of",
    "would_end": "would act on",
    "would_close": "would act on",
}


def log_event(logger: logging.Logger, request: str, event: Event) -> None:
    if event.cause == "loop_guard":
        deed = _DEEDS[event.action]
        logger.warning("The loop guard %s %s after %d tokens", deed, request, event.at)
