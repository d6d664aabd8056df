"""A model on a server, asked with every sampler off but the one under test."""

from typing import Any

from samplerkit.check.client import CheckError, Client, Failed, Fields, Refused, RequestError
from samplerkit.check.reply import Reply
from samplerkit.steps import Step
from samplerkit.steps.registry import registry


def added_steps() -> list[Step]:
    """Those that other packages have registered here."""
    return [step for step in registry().steps if not step.is_builtin]


# Servers turn samplers on by default, so each is turned off by name. The fields of one entry are
# names of one setting: a request that sets any gets none of the others, which would conflict.
# Ranges are never sent, since 0 means "all" to some servers and "none" to others.
OFF: tuple[dict[str, Any], ...] = (
    {"top_k": 0},
    {"top_p": 1},
    {"min_p": 0},
    {"typical_p": 1},
    {"top_n_sigma": 0, "nsigma": 0},
    {"tfs": 1, "tfs_z": 1},
    {"top_a": 0},
    {"epsilon_cutoff": 0},
    {"eta_cutoff": 0},
    {"smoothing_factor": 0},
    dict.fromkeys(
        [
            *["dynatemp_range", "dynatemp_low", "dynatemp_high"],
            *["dynatemp_min", "dynatemp_max", "min_temp", "max_temp"],
        ],
        0,
    ),
    {"repetition_penalty": 1, "repeat_penalty": 1},
    {"frequency_penalty": 0},
    {"presence_penalty": 0},
    {"dry_multiplier": 0},
    {"no_repeat_ngram_size": 0},
    {"banned_strings": []},
    {"xtc_probability": 0},
    {"adaptive_target": -1},
    {"mirostat_mode": 0, "mirostat": 0},
    *({name: it.default} for step in added_steps() for name, it in step.switches.items()),
    {"min_keep": 1},
    {"ignore_prompt": False},
    {"temperature_last": False},
)
OTHER_WAY_OFF = {"top_k": -1}
PLAIN = {"prompt": "Hello", "max_tokens": 1, "temperature": 0}


class Server:
    def __init__(self, client: Client, model: str | None) -> None:
        self.client = client
        models = client.models()
        self.model = model or only_model(models, client)
        self.owner = models.get(self.model, "")
        self.refusals: dict[str, str] = {}
        self._off: dict[str, Any] = {}
        self.require_answer()
        self._learn_fields()

    def ask(self, fields: Fields) -> Reply:
        taken = {name for names in OFF if names.keys() & fields.keys() for name in names}
        off = {name: value for name, value in self._off.items() if name not in taken}
        # These two only help a probe, so it goes ahead without them.
        unwelcome = self.refusals.keys() & {"seed", "temperature_last"}
        own = {name: value for name, value in fields.items() if name not in unwelcome}
        return self.client.complete({"model": self.model, **off, **own})

    def require_answer(self) -> None:
        try:
            self.ask(PLAIN)
        except RequestError as error:
            route = f"{self.client.url}/completions"
            raise CheckError(f"a plain request to {route} got {error}") from None

    def _learn_fields(self) -> None:
        """Most servers take any field. For one that forbids extras, find those that it knows."""
        wanted = {name: value for names in OFF for name, value in names.items()}
        if self._refusal({**wanted, "seed": 1}) is None:
            self._off = wanted
            return
        for name, value in [*wanted.items(), *OTHER_WAY_OFF.items()]:
            if name not in self._off and self._refusal({**self._off, name: value}) is None:
                self._off[name] = value
        for name, value in (("seed", 1), ("temperature_last", True)):
            if refusal := self._refusal({name: value}):
                self.refusals[name] = refusal

    def _refusal(self, fields: Fields) -> str | None:
        try:
            self.client.complete({"model": self.model, **PLAIN, **fields})
        except (Refused, Failed) as error:
            return str(error)
        return None


def only_model(models: dict[str, str], client: Client) -> str:
    if not models:
        advice = "check the URL, or name one with --model"
        raise CheckError(f"{client.url}/models lists no model: {advice}")
    if len(models) > 1:
        some = client.hide_key(", ".join(list(models)[:10]))
        raise CheckError(f"the server has {len(models)} models; choose with --model: {some}")
    return next(iter(models))
