"""One file while it is being read, and the moves that the formats' readers share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from samplerkit.config.fields import Layer, with_defaults
from samplerkit.config.layers import merge
from samplerkit.config.names import PHRASE_FILE, keyed
from samplerkit.config.reading import Reading, read
from samplerkit.steps import active_steps

_EMPTY: tuple[Any, ...] = (None, False, "", [], {})
# Any format may have these, and `bans.py` reads them.
BAN_LISTS = ("banned_tokens", "global_banned_tokens", PHRASE_FILE)


class Draft:
    """A reader takes the fields that are its program's own, and has the rest sorted."""

    def __init__(self, path: Path, fields: Any) -> None:
        self.path = path
        self.reading = Reading()
        self.forced: set[str] = set()
        # With those that are off, which undo the bans of an extended preset.
        self.bans: dict[str, Any] = {}
        self.budgets: dict[str, int] = {}
        self.unknown: list[str] = []
        self.lacking: list[str] = []
        self.only_for_requests: list[str] = []
        self.ineffective: list[str] = []
        self.notes: list[str] = []
        self.replace_fields(fields)

    def replace_fields(self, fields: Any) -> None:
        self._fields = keyed(fields)

    @property
    def layer(self) -> Layer:
        return self.reading.layer

    @property
    def names(self) -> set[str]:
        """Of the fields that are not yet taken."""
        return set(self._fields)

    @property
    def is_yaml(self) -> bool:
        return self.path.suffix.lower() in (".yaml", ".yml")

    def get(self, name: str) -> Any:
        return self._fields.get(name)

    def is_set(self, name: str) -> bool:
        return self.get(name) not in _EMPTY

    def take(self, name: str) -> Any:
        return self._fields.pop(name, None)

    def take_all(self) -> dict[str, Any]:
        fields, self._fields = self._fields, {}
        return fields

    def put(self, name: str, value: Any) -> None:
        self._fields[name] = value

    def read_settings(self) -> None:
        """Fill the layer from the fields that are not taken. They stay, for others to look at."""
        self.reading = read({key: it for key, it in self._fields.items() if key not in BAN_LISTS})
        self.unknown += self.reading.unknown
        self.lacking += self.reading.lacking.values()

    def running(self, **changes: Any) -> list[str]:
        """The names of the active steps in order, if those settings were changed."""
        return [step.name for step in active_steps(with_defaults(merge(self.layer) | changes))]

    def imply_order(self, order: tuple[str, ...]) -> None:
        """The order of a program whose file names none. It is kept only if it matters."""
        if not self.layer.get("order") and self.running(order=order) != self.running():
            self.layer["order"] = order

    def turn_off(self, steps: Iterable[str]) -> list[str]:
        """Returns those that were on."""
        wanted = set(steps)
        if "do_sample" in self.layer:
            wanted.discard("temperature")
        active = active_steps(with_defaults(merge(self.layer)))
        found = [step for step in active if step.name in wanted]
        for step in found:
            self.layer.update({name: setting.default for name, setting in step.switches.items()})
            if step.name == "temperature":
                self.layer.pop("dynatemp_range", None)
        return [step.name for step in found]

    def complete_bounds(self, low: float, high: float) -> None:
        """With the dynamic switch on, the bounds alone count. These are the program's defaults."""
        if not self.layer.get("dynatemp") or self.layer.get("dynatemp_range"):
            return
        if "dynatemp_low" in self.reading.out_of_range:
            return
        low, high = self.layer.get("dynatemp_low", low), self.layer.get("dynatemp_high", high)
        if low > high:
            self.ineffective.append(
                "the dynamic temperature, as its minimum is above its maximum; their mean is used"
            )
        if low >= high:
            self.layer["temperature"] = (low + high) / 2
            low = high = 0.0
        self.layer.update(dynatemp_low=low, dynatemp_high=high)
