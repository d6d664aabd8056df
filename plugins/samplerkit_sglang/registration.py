"""What `samplerkit doctor` says about SGLang."""

import os

from samplerkit.hooks import Engine, Fault, hookimpl


def _obstacle(_: str | None) -> str | None:
    from samplerkit_sglang.hooks import misfit

    if "samplerkit" not in (os.environ.get("SGLANG_PLUGINS") or "samplerkit"):
        return 'SGLANG_PLUGINS is set and leaves out "samplerkit".'
    if os.environ.get("SGLANG_RUST_SERVER", "").lower() in ("1", "true", "yes", "y"):
        return "SGLANG_RUST_SERVER is set, and that front end loads no plugin."
    return misfit() and f"It cannot be used with {misfit()}."


@hookimpl
def samplerkit_engines() -> list[Engine]:
    symptoms = (
        "DRY, XTC and other samplers' fields are accepted and ignored.",
        "With speculative decoding, min_p is refused and a seed is ignored.",
        "A seeded reply changes when a neighbour is greedy or has a cut.",
    )
    sglang = Engine(
        name="sglang",
        module="sglang",
        distributions=("sglang",),
        enable="Install samplerkit in SGLang's environment and restart it. It needs no flag.",
        tested="The real engine on a CPU: 1.0.1, with and without speculative decoding.",
        faults=tuple(Fault(symptom=symptom, cover="the plugin") for symptom in symptoms),
        obstacle=_obstacle,
    )
    return [sglang]
