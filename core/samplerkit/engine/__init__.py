"""The kit for an engine's front end. docs/engine-kit.md describes it. It imports no torch."""

from samplerkit.backends.randomness import draw_seed
from samplerkit.config.policy_file import load_policy
from samplerkit.config.reading import is_setting, settings_in
from samplerkit.engine.admission import admit
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.native import NEUTRAL, Native
from samplerkit.engine.plan import Plan
from samplerkit.engine.request import Request
from samplerkit.loops.guard import LoopGuard
from samplerkit.runtime.history import TokenBuffer
from samplerkit.text.vocabulary import Vocabulary
from samplerkit.versions import within

__all__ = [
    "NEUTRAL",
    "Capabilities",
    "LoopGuard",
    "Native",
    "Plan",
    "Request",
    "TokenBuffer",
    "Vocabulary",
    "admit",
    "draw_seed",
    "is_setting",
    "load_policy",
    "settings_in",
    "within",
]
