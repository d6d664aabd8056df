"""`samplerkit doctor`: what is installed, what is wrong with it, and what covers that.

No engine is imported: that can take a minute, or start a CUDA build.
"""

import json
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from samplerkit import hooks
from samplerkit.versions import within


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """List the engines installed, their known faults and what covers each; test the kernels."""
    report = _report()
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _show(report, Console(highlight=False))


def _report() -> dict[str, Any]:
    engines = {engine.name: engine for engine in hooks.engines()}
    patches = sorted(hooks.patches(), key=lambda patch: patch.name)
    for patch in patches:
        if patch.engine not in engines:
            engines[patch.engine] = hooks.Engine(
                name=patch.engine,
                module=patch.package,
                distributions=(patch.engine,),
                enable="It has patches only.",
                tested="Not stated.",
            )
    described = [_describe(engines[name], patches) for name in sorted(engines)]
    return {
        "engines": sorted(described, key=lambda engine: not engine["installed"]),
        "kernels": _test_kernels(),
        "broken_entry_points": dict(hooks.problems),
    }


def _test_kernels() -> dict[str, Any] | None:
    """The self-test that an engine runs at start. None where the kernels would not be used."""
    if find_spec("triton") is None or "+cpu" in version("torch"):
        return None
    from samplerkit.runtime import self_test

    return self_test.report()


def _describe(engine: hooks.Engine, patches: list[hooks.PatchInfo]) -> dict[str, Any]:
    installed = _is_installed(engine.module)
    found = _version(engine.distributions) if installed else None
    patched = [
        {
            "symptom": patch.symptom,
            "versions": patch.versions,
            "cover": f"The patch {patch.name}",
            "patch": patch.name,
            "changes_output": patch.changes_output,
            "upstream": patch.upstream,
        }
        for patch in patches
        if patch.engine == engine.name
    ]
    no_patch = dict.fromkeys(["patch", "changes_output", "upstream"])
    others = [
        {"symptom": fault.symptom, "versions": fault.versions, "cover": fault.cover, **no_patch}
        for fault in engine.faults
    ]
    faults: list[dict[str, Any]] = [*patched, *others]
    obstacle = engine.obstacle(found) if installed and engine.obstacle else None
    return {
        "name": engine.name,
        "installed": installed,
        "version": found,
        # None for a plugin that runs only where a program calls it.
        "active": installed and (engine.obstacle and obstacle is None),
        "obstacle": obstacle,
        "enable": engine.enable,
        "tested": engine.tested,
        "faults": [
            {**fault, "applies": installed and within(found, fault["versions"])} for fault in faults
        ],
    }


def _is_installed(module: str) -> bool:
    try:
        spec = find_spec(module.partition(".")[0])
    except (ImportError, ValueError):
        return False
    # A mere folder of that name is found too, as a namespace package without an origin.
    return spec is not None and spec.origin is not None


def _version(distributions: tuple[str, ...]) -> str | None:
    for distribution in distributions:
        try:
            return version(distribution)
        except PackageNotFoundError:
            continue
    return None


def _show(report: dict[str, Any], console: Console) -> None:
    def line(text: str, indent: int = 0, style: str = "") -> None:
        console.print(Padding(Text(text, style), (0, 0, 0, indent), expand=False))

    any_patch = False
    for engine in report["engines"]:
        state = (engine["version"] or "version unknown") if engine["installed"] else "not installed"
        line(f"{engine['name']}: {state}", style="bold" if engine["installed"] else "")
        line(f"Tested: {engine['tested']}", 2)
        if engine["installed"]:
            line(_activity(engine), 2, "red" if engine["obstacle"] else "")
            line(f"Enable: {engine['enable']}", 2)
            faults = [fault for fault in engine["faults"] if fault["applies"]]
            line("Known faults:" if faults else "No known faults.", 2)
            for fault in faults:
                line(fault["symptom"], 4)
                line(_cover(fault), 6, "yellow" if fault["changes_output"] else "green")
                any_patch = any_patch or fault["patch"] is not None
        console.print()
    if (kernels := report["kernels"]) is None:
        line("GPU kernels: not tested, since there is no GPU here with a recent enough Triton.")
    elif kernels["fault"]:
        line(f"GPU kernels on {kernels['device']}: {kernels['fault']}", style="red")
        line("Engines would serve from plain torch, which is slower.", 2)
    else:
        line(f"GPU kernels on {kernels['device']}: passed in {kernels['seconds']:.1f} s.")
    for name, reason in report["broken_entry_points"].items():
        line(f"Broken entry point {name}: {reason}", style="red")
    if any_patch:
        line("To apply the patches, set SAMPLERKIT_PATCHES=all or import samplerkit_patches.auto.")
        line("Each checks the engine's code first, and is left out if it does not fit.")
        line("No running program or worker was asked. There, call samplerkit_patches.status().")


def _activity(engine: dict[str, Any]) -> str:
    if engine["active"] is None:
        return "Plugin: active in a program that calls it."
    return "Plugin: active." if engine["active"] else f"Plugin: not active. {engine['obstacle']}"


def _cover(fault: dict[str, Any]) -> str:
    if fault["patch"] is None:
        return f"Cover: {fault['cover']}"
    effect = "changes output" if fault["changes_output"] else "does not change output"
    return f"Patch: {fault['patch']} ({effect}) {fault['upstream'] or ''}".rstrip()
