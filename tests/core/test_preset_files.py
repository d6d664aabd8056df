"""Presets that extend others, and files that would cost too much."""

import json

import pytest

from samplerkit import Settings, SettingsError
from samplerkit.config.policy_file import load_policy
from samplerkit.config.presets import SHIPPED, read_preset
from samplerkit.config.presets.files import parse
from samplerkit.errors import SettingsWarning, shown
from tests.support.manual import blocks


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder / next(iter(files))


def aliases(levels, brackets="[{}]", first="[x, x, x, x, x, x]"):
    """YAML in which each level holds six of the one before."""
    lines = [f"a0: &a0 {first}"]
    for level in range(1, levels + 1):
        items = ", ".join([f"*a{level - 1}"] * 6)
        lines.append(f"a{level}: &a{level} {brackets.format(items)}")
    return "\n".join(lines) + "\n"


@pytest.mark.filterwarnings("error")
def test_the_manuals_example_extends_a_shipped_preset(tmp_path):
    path = write(tmp_path, {"creative.yaml": blocks("docs/presets.md", "yaml")[0]})
    assert Settings.load(path) == Settings.load("creative").model_copy(update={"temperature": 0.9})


def test_each_file_is_found_from_the_one_that_names_it(tmp_path):
    files = {
        "top.toml": 'preset = "more/middle.yaml"\nban_eos_token = false\ntop_k = 3',
        "more/middle.yaml": "Preset: tabby.yml\ntemperature: 0.5",
        "more/tabby.yml": json.dumps(
            {
                "preset": "no-loops",
                "max_temp": {"override": 2},
                "top_k": {"override": 9, "force": True},
                "banned_tokens": {"override": [4]},
                "ban_eos_token": {"override": True},
                "skew": {"override": 1},
            }
        ),
    }
    preset = read_preset(write(tmp_path, files))
    assert preset.values == {"dry_multiplier": 0.8, "temperature": 0.5, "top_k": 3}
    assert (preset.force, preset.bans) == ({"top_k": 3}, {"custom_token_bans": [4]})
    assert preset.extends == (*(tmp_path / name for name in list(files)[1:]), SHIPPED["no-loops"])
    assert preset.lacking[0].startswith("skew (in tabby.yml)")


@pytest.mark.parametrize("name", ["My favourite", "gone.json", "a\0.json", "a" * 5000 + ".json"])
def test_a_preset_that_names_nothing_is_refused(tmp_path, name):
    path = write(tmp_path, {"p.json": json.dumps({"preset": name, "top_k": 3})})
    for load in Settings.load, load_policy:
        with pytest.raises(SettingsError, match=r"p.json: preset '.*(cannot be read|should be a)"):
            load(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "fields",
    [
        {"sampler_order": [6, 0, 1, 3, 4, 2, 5]},
        {"description": "Lively."},
        {"top_k": 0, "top_p": 1, "rep_pen": 1, "temperature_last": False},
    ],
)
def test_a_title_extends_nothing(tmp_path, fields):
    path = write(tmp_path, {"p.json": json.dumps({"preset": "Creative", "temp": 0.5} | fields)})
    assert Settings.load(path).xtc_probability == 0


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"0.yaml": "preset: 0.yaml\nmin_p: 0.1"}, "circle"),
        ({"0.yaml": "preset: a/b.yaml", "a/b.yaml": "preset: ../0.yaml"}, "b.yaml: .*circle"),
        ({f"{n}.yaml": f"preset: {n + 1}.yaml" for n in range(17)}, "more than 16 files"),
        ({"0.yaml": "preset: b.json\nmin_p: 0.1", "b.json": '{"top_p": 7}'}, "b.json: top_p"),
        ({"0.yaml": "preset: nothing"}, "'nothing': .*one of the presets"),
    ],
)
def test_a_chain_that_cannot_be_read(tmp_path, files, cause):
    with pytest.raises(SettingsError, match=f"0.yaml: .*{cause}"):
        Settings.load(write(tmp_path, files))


@pytest.mark.parametrize("strings", ["a\nb", ["a" * 257], [*map(str, range(10_001))]], ids=len)
def test_banned_strings_that_cannot_be_used_are_refused(tmp_path, strings):
    path = write(tmp_path, {"0.json": json.dumps({"min_p": 0.1, "banned_strings": strings})})
    for load in Settings.load, load_policy:
        with pytest.raises(SettingsError, match=r"0.json: banned_strings should"):
            load(path)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.toml", "top_k = 1\n" + "a." * 30_000 + "a = 1", "32 parts on line 2"),
        ("p.toml", "[" + 'a . \'b\' ."\\".".' * 5_000 + "a]", "32 parts"),
        ("p.toml", "x = {" + "a." * 30_000 + "a = 1}", "32 parts"),
        ("p.yaml", aliases(12), "aliases"),
        ("p.yaml", aliases(12, brackets="{{<<: [{}]}}", first="{x: 1}"), "aliases"),
        ("p.yaml", "top_k: &a [*a]", "aliases"),
        ("p.yaml", "top_k: " + "1:" * 20_000 + "1", "digits"),
        ("p.yaml", "top_k: *" + "a" * 50_000, "not valid YAML"),
    ],
    ids=lambda value: value[:12],
)
def test_a_costly_file_is_refused_before_it_is_built(tmp_path, name, text, cause):
    with pytest.raises(SettingsError, match=f"{name}: .*{cause}") as caught:
        read_preset(write(tmp_path, {name: text}))
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: [on, Off, YES, no, y, N, ~]", [True, False, True, False, "y", "N", None]),
        ("a: [010, 0x10, 1:30, 1_0, 0o7, 08]", [8, 16, 90, 10, "0o7", "08"]),
        ("a: [1.5e-3, 1e3, 1.5e3, -_1, .5]", [0.0015, "1e3", "1.5e3", "-_1", 0.5]),
        ("%YAML 1.2\n---\na: on", True),
        ("a: {b:, 007: 1, off: 2, 3.10: 3}", {"b": None, "007": 1, "off": 2, "3.10": 3}),
        (
            "b: &b {x: 1, y: 1}\nc: &c {<<: *b, x: 2}\na: {<<: [*c, *b], z: 3}",
            {"x": 2, "y": 1, "z": 3},
        ),
        ("b: &b {x: 1, y: 1}\na: {y: 3, <<: *b, <<: {x: 2}}", {"x": 2, "y": 3}),
        ("a: 1\na: 1", 1),
        ("a: |\n  \u3000one\n  \xa0two", "\u3000one\n\xa0two"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_yaml_means_what_it_does_to_the_programs_that_write_presets(text, expected):
    assert repr(parse(text, ".yaml")["a"]) == repr(expected)


def test_aliases_and_dots_in_earnest_are_read(tmp_path):
    merged = write(tmp_path, {"p.yaml": "extensions: &a {top_k: 3}\n<<: *a"})
    dotted = write(tmp_path, {"p.toml": f'top_k = 3\nextensions.a.b = "{"One, two. " * 99}"'})
    assert Settings.load(merged) == Settings.load(dotted) == Settings(top_k=3)


@pytest.mark.parametrize(
    "field",
    [
        *("top_k", "order", "samplers", "dry_sequence_breakers", "do_sample", "loop_guard", "skew"),
        *("preset", "sampler_order", "banned_tokens", "custom_token_bans", "ban_eos_token"),
        "logit_bias",
    ],
)
def test_a_message_is_short_whichever_field_holds_the_aliases(tmp_path, recwarn, field):
    path = write(tmp_path, {"p.yaml": f"{aliases(5)}min_p: 0.1\n{field}: *a5"})
    try:
        Settings.load(path)
        message = "".join(str(warning.message) for warning in recwarn)
    except SettingsError as error:
        message = str(error)
    assert field in message.replace(str(path), "")
    assert len(message) < 1000


def test_a_message_is_short_however_many_and_long_the_names(tmp_path):
    fields = {"top_k": 1, "\x1b" + "k" * 50_000: 1} | {f"k{n}": 1 for n in range(5000)}
    with pytest.warns(SettingsWarning, match="and 4961 more") as caught:
        Settings.load(write(tmp_path, {"p.json": json.dumps(fields)}))
    assert len(message := str(caught[0].message)) < 1000
    assert message.isprintable()
    assert len(shown([[["long" * 99] * 9] * 9] * 9)) <= 200
