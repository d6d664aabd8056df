"""What a release promises, as data. `python -m tests.release.surface` prints it.

It uses documented names only, so that it runs on any release. tests/cases/released.json is its
output at commit 35c82dc.
"""

import base64
import importlib
import inspect
import json
import pickle
import random

import torch
import typer

import samplerkit_patches
from samplerkit import Chain, Settings, apply
from samplerkit.cli import make_app

MODULES = [
    *("samplerkit", "samplerkit.hooks", "samplerkit_patches"),
    *(
        "samplerkit_exllamav2",
        "samplerkit_nanovllm",
        "samplerkit_transformers",
        "samplerkit_trtllm",
    ),
]
COIN = {"xtc_probability": 0.5, "xtc_threshold": 0.05}
SEEDED = [
    COIN | {"dry_multiplier": 0.8, "min_p": 0.05, "temperature": 1.3, "temperature_last": True},
    COIN | {"top_n_sigma": 2, "typical_p": 0.9, "eta_cutoff": 90, "top_a": 0.1, "rep_pen": 1.2},
    COIN | {"smoothing_factor": 0.2, "tfs": 0.97, "epsilon_cutoff": 30, "order": ["xtc", "tfs"]},
    {"mirostat_mode": 2, "mirostat_tau": 3, "no_repeat_ngram_size": 2, "dynatemp_range": 0.5},
    {"adaptive_target": 0.2, "top_k": 20, "top_p": 0.95, "frequency_penalty": 0.3},
]
STORED = {"dry_multiplier": 0.8, "dry_sequence_breakers": ["é"], "order": ["min_p"], "seed": 7}


def parameters(function):
    """Each as "name" or "name=", with a star before a keyword-only one."""
    return [
        "*" * (it.kind is it.KEYWORD_ONLY) + name + "=" * (it.default is not it.empty)
        for name, it in inspect.signature(function).parameters.items()
    ]


def signatures():
    found = {
        "Settings.parse": parameters(Settings.parse),
        "Settings.load": parameters(Settings.load),
    }
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            has_own = inspect.isfunction(value) or (
                inspect.isclass(value) and inspect.isfunction(value.__init__) and name != "Settings"
            )
            found[f"{module.__name__}.{name}"] = parameters(value) if has_own else []
    return found


def flags():
    commands = typer.main.get_command(make_app()).commands
    return sorted(
        f"{name} {flag}" for name, it in commands.items() for p in it.params for flag in p.opts
    )


def seeded_tokens(settings, seed):
    from samplerkit_transformers import generate_kwargs

    rng, ids = random.Random(0), [1, 2, 3, 1, 2]
    (processor,) = generate_kwargs(settings | {"seed": seed})["logits_processor"]
    chain, survivors = Chain(settings | {"seed": seed}, prompt_length=len(ids)), []
    for _ in range(24):
        logits = torch.tensor([[rng.gauss(0, 1.5) for _ in range(40)]])
        survivors.append(int(apply(logits, [ids], [chain]).isfinite().sum()))
        ids.append(int(processor(torch.tensor([ids]), logits).argmax()))
    return " ".join(map(str, ids + survivors))


def surface():
    return {
        "signatures": signatures(),
        "flags": flags(),
        "patches": sorted(samplerkit_patches.status()),
        "defaults": Settings().model_dump(mode="json"),
        "presets": {
            name: Settings.load(name).model_dump(mode="json", exclude_defaults=True)
            for name in ("chat", "creative", "no-loops", "precise")
        },
        "pickle": base64.b64encode(pickle.dumps(Settings(**STORED))).decode(),
        "seeded": [seeded_tokens(settings, seed) for seed, settings in enumerate(SEEDED)],
    }


if __name__ == "__main__":
    print("{\n" + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in surface().items()) + "\n}")
