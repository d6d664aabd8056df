"""The kit for a server."""

from samplerkit.engine.dialects import as_response_format, engines_fields, translate_body
from samplerkit.engine.outcomes import start_counters
from samplerkit.engine.policy_needs import beyond_the_guard, needs_watchers
from samplerkit.engine.reports import ReplyHeader, exchange, report
from samplerkit.engine.server import Server

__all__ = [
    "ReplyHeader",
    "Server",
    "as_response_format",
    "beyond_the_guard",
    "engines_fields",
    "exchange",
    "needs_watchers",
    "report",
    "start_counters",
    "translate_body",
]
