"""What follows one reply from step to step. All of it is worked out from the history."""

from samplerkit.errors import StepError
from samplerkit.runtime.forcing import ForcingWatch
from samplerkit.runtime.history import HistoryReader
from samplerkit.runtime.part_follower import PartFollower
from samplerkit.runtime.state import StepState


class Progress:
    def __init__(self, watch: ForcingWatch | None) -> None:
        self.reader = HistoryReader()
        self.state = StepState()
        self.parts = PartFollower()
        self.watch = watch
        # Set if another package's step has raised. The chain then only ends its request.
        self.error: StepError | None = None
