"""The kit for an engine's front end. docs/engine-kit.md describes it. It imports no torch."""

from samplerkit.backends.randomness import draw_seed
from samplerkit.config.names import is_setting, settings_in
from samplerkit.config.policy_file import load_policy
from samplerkit.engine.admission import admit
from samplerkit.engine.capabilities import Capabilities
from samplerkit.engine.forwarding import forwarded
from samplerkit.engine.native import NEUTRAL, Native
from samplerkit.engine.plan import Plan
from samplerkit.engine.request import Request
from samplerkit.runtime.history import TokenBuffer
from samplerkit.text.vocabulary import Vocabulary
from samplerkit.versions import within

__all__ = [
    "NEUTRAL",
    "Capabilities",
    "Native",
    "Plan",
    "Request",
    "TokenBuffer",
    "Vocabulary",
    "admit",
    "draw_seed",
    "forwarded",
    "is_setting",
    "load_policy",
    "settings_in",
    "within",
]
