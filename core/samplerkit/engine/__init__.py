"""The kit for an engine's front end. docs/engine-kit.md describes it. It imports no torch."""

from samplerkit.backends.randomness import draw_seed
from samplerkit.config.names import is_setting, settings_in
from samplerkit.config.policy_file import load_policy
from samplerkit.engine.admission import admit
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.native import NEUTRAL, Native
from samplerkit.engine.plan import Plan
from samplerkit.engine.request import Request
from samplerkit.reply.verdicts import GO_ON, End, TakeBack, Write
from samplerkit.reply.watch import Watch, WatchRules
from samplerkit.runtime.history import TokenBuffer
from samplerkit.text.vocabulary import Vocabulary
from samplerkit.versions import within

__all__ = [
    "GO_ON",
    "NEUTRAL",
    "Capabilities",
    "End",
    "Native",
    "Plan",
    "Request",
    "TakeBack",
    "TokenBuffer",
    "Vocabulary",
    "Watch",
    "WatchRules",
    "Write",
    "admit",
    "draw_seed",
    "is_setting",
    "load_policy",
    "settings_in",
    "within",
]
