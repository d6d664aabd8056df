"""The kit for an engine that follows replies in its scheduler, and for its front end."""

from samplerkit.engine.orders import Courier, Ending, Order, order_of
from samplerkit.engine.outcomes import Calls, Outcome
from samplerkit.reply.endings import StopGate
from samplerkit.reply.events import log_event
from samplerkit.reply.parts import Part
from samplerkit.reply.reply import NEVER
from samplerkit.reply.verdicts import GO_ON, LOOPED, End, Event, TakeBack, Verdict, Write
from samplerkit.reply.watch import Watch, WatchRules
from samplerkit.text.parcels import Parcel, Receiver, Sender

__all__ = [
    "GO_ON",
    "LOOPED",
    "NEVER",
    "Calls",
    "Courier",
    "End",
    "Ending",
    "Event",
    "Order",
    "Outcome",
    "Parcel",
    "Part",
    "Receiver",
    "Sender",
    "StopGate",
    "TakeBack",
    "Verdict",
    "Watch",
    "WatchRules",
    "Write",
    "log_event",
    "order_of",
]
