import json
from importlib import metadata

import pytest

DOCTOR = ("-c", "from samplerkit.cli import main; main()", "doctor")
NEVER_IMPORT = "raise SystemExit('the engine was imported')"
HOOK = "from samplerkit.hooks import *\n@hookimpl\ndef {}():\n    {}\n"
BROKEN = {
    "fails_to_import": "import a_module_that_is_not_there",
    "exits": "raise SystemExit(1)",
    "unknown_hook": HOOK.format("samplerkit_enginez", "return []"),
    "hook_raises": HOOK.format("samplerkit_patches", "raise OSError('[/bold] no disk')"),
    "wrong_type": HOOK.format("samplerkit_engines", "return ['engine']"),
    "bad_commands": HOOK.format("samplerkit_commands", "return None"),
}


def report(site, **environment):
    result = site.python(*DOCTOR, "--json", **environment)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    return {engine["name"]: engine for engine in found["engines"]}, found["broken_entry_points"]


def applying(engine):
    return {fault["patch"] for fault in engine["faults"] if fault["applies"]}


def test_a_third_partys_engine_and_patch_appear_without_an_import(site):
    (site.folder / "myengine/__init__.py").write_text(NEVER_IMPORT)
    engines, broken = report(site)
    assert broken == {}
    assert engines["myengine"] == {
        "name": "myengine",
        "installed": True,
        "version": "1.4",
        "active": None,
        "obstacle": None,
        "enable": "It has patches only.",
        "tested": "The real engine, 1.4.",
        "faults": [
            {
                "symptom": "Every cut keeps one token too few.",
                "versions": "<2",
                "cover": "The patch myengine.one-too-few",
                "patch": "myengine.one-too-few",
                "changes_output": True,
                "upstream": None,
                "applies": True,
            }
        ],
    }


@pytest.mark.parametrize(("version", "has_image_crash"), [("0.2.4", True), ("0.3.2", False)])
def test_faults_go_by_the_installed_version(site, version, has_image_crash):
    site.install("exllamav2", version, {"exllamav2/__init__.py": NEVER_IMPORT})
    engine = report(site)[0]["exllamav2"]
    assert engine["version"] == version
    assert "exllamav2.dry" in applying(engine)
    assert ("exllamav2.image-ids" in applying(engine)) == has_image_crash


@pytest.mark.parametrize(
    ("name", "version", "environment", "obstacle"),
    [
        # This vLLM is empty, so the plugin is let in and then finds none of its hooks.
        ("vllm", "0.35.0", {}, "In this release"),
        ("vllm", "0.35.0", {"VLLM_PLUGINS": "lora,samplerkit"}, "In this release"),
        ("vllm", "0.35.0", {"VLLM_PLUGINS": "lora"}, "VLLM_PLUGINS"),
        ("vllm", "0.30.0", {}, "0.31"),
        ("trtllm", "1.2.0", {}, "SAMPLERKIT_PATCHES"),
        ("trtllm", "1.2.0", {"SAMPLERKIT_PATCHES": "trtllm"}, None),
    ],
)
def test_whether_a_servers_plugin_is_active(site, name, version, environment, obstacle):
    module = {"trtllm": "tensorrt_llm"}.get(name, name)
    site.install(module, version, {f"{module}/__init__.py": NEVER_IMPORT})
    engines, _ = report(site, **environment)
    assert engines[name]["active"] is (obstacle is None)
    assert obstacle is None or obstacle in engines[name]["obstacle"]
    installed = [engine["installed"] for engine in engines.values()]
    assert installed == sorted(installed, reverse=True)


def test_version(site):
    result = site.python(*DOCTOR[:2], "--version")
    assert (result.returncode, result.stdout) == (
        0,
        f"samplerkit {metadata.version('samplerkit')}\n",
    )


def test_a_vendored_copy_is_installed_and_a_bare_folder_is_not(site):
    (site.folder / "exllamav2").mkdir()
    (site.folder / "nanovllm").mkdir()
    (site.folder / "nanovllm/__init__.py").write_text(NEVER_IMPORT)
    engines, _ = report(site)
    assert (engines["nanovllm"]["installed"], engines["nanovllm"]["version"]) == (True, None)
    assert "nanovllm.inference-tensor" in applying(engines["nanovllm"])
    assert not engines["exllamav2"]["installed"]
    assert applying(engines["exllamav2"]) == set()


def test_a_patch_whose_engine_nobody_describes_still_appears(site):
    plugin = site.folder / "myengine_samplerkit.py"
    plugin.write_text(plugin.read_text() + "\ndel samplerkit_engines\n")
    assert applying(report(site)[0]["myengine"]) == {"myengine.one-too-few"}


def test_broken_entry_points_are_named_and_the_rest_is_shown(site):
    for name, source in BROKEN.items():
        site.install(name, "1", {f"{name}.py": source}, entry_point=name)
    result = site.python(*DOCTOR, COLUMNS="300")
    assert result.returncode == 0, result.stderr
    for expected in (
        "myengine: 1.4",
        "Patch: myengine.one-too-few (changes output)",
        "exllamav2: not installed",
        "No running program or worker was asked",
        "[/bold] no disk",
        *(f"Broken entry point {name} " for name in BROKEN),
    ):
        assert expected in result.stdout
