"""The kit for a server."""

from samplerkit.engine.dialects import engines_fields, translate_body
from samplerkit.engine.reports import ReplyHeader, exchange, report
from samplerkit.engine.server import Server

__all__ = ["ReplyHeader", "Server", "engines_fields", "exchange", "report", "translate_body"]
