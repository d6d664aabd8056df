from .errors import SettingsError as SettingsError
from .reply.loops import find_loop as find_loop
from .runtime.apply import apply as apply
from .runtime.chain import Chain as Chain
from .settings import Settings as Settings
