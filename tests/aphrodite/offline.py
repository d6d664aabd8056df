"""Requests to an offline engine, in Aphrodite's own fields wherever it has one."""

from functools import partial

from aphrodite import SamplingParams, __version_tuple__

from tests.support import vllm_engine
from tests.vllm import sending
from tests.vllm.scenes import TIGHT

BEFORE_0_24 = __version_tuple__ < (0, 24)
NAMES = {
    "top_n_sigma": "nsigma",
    "dynatemp_low": "dynatemp_min",
    "dynatemp_high": "dynatemp_max",
    "dry_breaker_ids": "dry_sequence_breaker_ids",
}
# At temperature 0, SamplingParams itself discards these.
CUTS = {"top_k", "top_p", "min_p", "top_a"}


def start(runner, **options):
    return vllm_engine.on_runner(runner, "aphrodite", **TIGHT | options)


def params_of(request, **more):
    own, extra_args = {}, {}
    for name, value in request.settings.items():
        field = NAMES.get(name, name)
        lost = name in CUTS and request.settings.get("temperature") == 0
        refused = isinstance(value, str) or (name, value) == ("dry_base", 1)
        if lost or refused or field not in SamplingParams.__struct_fields__:
            extra_args[name] = value
        else:
            own[field] = value * 1e-4 if name.endswith("_cutoff") else value
    return SamplingParams(
        **own, **more, **sending.limits_of(request), extra_args=extra_args or None
    )


outputs = partial(sending.outputs, params_of)
generate = partial(sending.generate, params_of)
adapter_of = partial(sending.adapter_of, params_of)
