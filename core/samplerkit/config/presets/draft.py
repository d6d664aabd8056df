"""One file while it is being read, and the moves that the formats' readers share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from samplerkit.config.fields import Layer, check, default_values
from samplerkit.config.reading import merge, read
from samplerkit.errors import SettingsError, shown
from samplerkit.steps import active_steps

_EMPTY: tuple[Any, ...] = (None, False, "", [], {})


class Draft:
    """A reader takes the fields that are its program's own, and has the rest sorted."""

    def __init__(self, path: Path, fields: Mapping[str, Any]) -> None:
        self.path = path
        self.layer: Layer = {}
        self.forced: set[str] = set()
        # With those that are off, which undo the bans of an extended preset.
        self.bans: dict[str, Any] = {}
        self.unknown: list[str] = []
        self.lacking: list[str] = []
        self.ineffective: list[str] = []
        self.notes: list[str] = []
        self.base_fault: str | None = None
        self.replace_fields(fields)

    def replace_fields(self, fields: Mapping[str, Any]) -> None:
        # A setting may come under several names, whose values `read` compares.
        self._spellings: dict[str, dict[str, Any]] = {}
        for key, value in fields.items():
            name = key.strip().lower() if isinstance(key, str) else shown(key)
            self._spellings.setdefault(name, {})[key] = value

    @property
    def names(self) -> set[str]:
        """Of the fields that are not yet taken."""
        return set(self._spellings)

    @property
    def is_yaml(self) -> bool:
        return self.path.suffix.lower() in (".yaml", ".yml")

    def get(self, name: str) -> Any:
        return next(reversed(self._spellings.get(name, {}).values()), None)

    def is_set(self, name: str) -> bool:
        return self.get(name) not in _EMPTY

    def take(self, name: str) -> Any:
        value = self.get(name)
        self._spellings.pop(name, None)
        return value

    def take_all(self) -> dict[str, Any]:
        return {name: self.take(name) for name in list(self._spellings)}

    def put(self, name: str, value: Any) -> None:
        self._spellings[name] = {name: value}

    def read_settings(self) -> None:
        """Fill the layer from the fields that are not taken. They stay, for others to look at."""
        try:
            check("banned_strings", self.get("banned_strings") or ())
        except SettingsError as error:
            # Release 0.1 ignored this key, so the rest of a stored file must still open.
            self.take("banned_strings")
            self.ineffective.append(f"the banned strings, as {error}")
        reading = read({key: it for each in self._spellings.values() for key, it in each.items()})
        self.layer = reading.layer
        self.unknown += reading.unknown
        self.lacking += reading.lacking

    def running(self, **changes: Any) -> list[str]:
        """The names of the active steps in order, if those settings were changed."""
        settings = SimpleNamespace(**default_values() | merge(self.layer) | changes)
        return [step.name for step in active_steps(settings)]

    def imply_order(self, order: tuple[str, ...]) -> None:
        """The order of a program whose file names none. It is kept only if it matters."""
        if not self.layer.get("order") and self.running(order=order) != self.running():
            self.layer["order"] = order

    def turn_off(self, steps: Iterable[str]) -> list[str]:
        """Returns those that were on."""
        wanted = set(steps) - ({"temperature"} if "do_sample" in self.layer else set())
        settings = SimpleNamespace(**default_values() | merge(self.layer))
        found = [step for step in active_steps(settings) if step.name in wanted]
        for step in found:
            self.layer |= {name: setting.default for name, setting in step.switches.items()}
            if step.name == "temperature":
                self.layer.pop("dynatemp_range", None)
        return [step.name for step in found]

    def complete_bounds(self, low: float, high: float) -> None:
        """With the dynamic switch on, the bounds alone count. These are the program's defaults."""
        if not self.layer.get("dynatemp") or self.layer.get("dynatemp_range"):
            return
        low, high = self.layer.get("dynatemp_low", low), self.layer.get("dynatemp_high", high)
        if isinstance(low, SettingsError):
            return
        if low > high:
            self.ineffective.append(
                "the dynamic temperature, as its minimum is above its maximum; their mean is used"
            )
        if low >= high:
            self.layer["temperature"] = (low + high) / 2
            low = high = 0.0
        self.layer |= {"dynatemp_low": low, "dynatemp_high": high}
