import logging
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from samplerkit_patches import (
    AlreadyFixed,
    PatchError,
    PatchWarning,
    Replace,
    Status,
    Unrecognised,
    Wrap,
    apply,
    revert,
    status,
)
from samplerkit_patches.control import is_applied
from samplerkit_patches.environment import VARIABLE, WORKER_VARIABLE, apply_unless_chosen
from samplerkit_patches.selection import select
from tests.patches.conftest import add_one


def raising(error):
    def plan(*modules):
        raise error

    return plan


def test_a_patch_waits_for_its_engine_and_does_not_import_it(toy):
    name = toy.patch()
    assert status()[name] == Status("off")
    apply()
    assert toy.name not in sys.modules
    assert (status()[name], is_applied(name)) == (Status("waiting"), False)
    assert toy.load().count_kept() == 3
    assert (status()[name], is_applied(name)) == (Status("applied"), True)


def test_applying_twice_is_harmless_and_one_revert_restores_the_very_function(toy):
    name, sampler = toy.patch(), toy.load()
    original = sampler.count_kept
    for _ in range(2):
        apply(name)
        apply()
        assert sampler.count_kept() == 3
        revert(name)
        assert sampler.count_kept is original
        assert status()[name] == Status("off")


def test_revert_stops_a_patch_that_is_waiting(toy):
    name = toy.patch()
    apply(name)
    revert(name)
    assert toy.load().count_kept() == 2


def test_threads_that_apply_and_import_at_once_apply_it_once(toy):
    name = toy.patch()
    source = (toy.folder / "sampler.py").read_text()
    toy.write("sampler.py", "import time\ntime.sleep(0.2)\n" + source)
    together = threading.Barrier(8)

    def work(index):
        together.wait()
        if index:
            threading.Event().wait(0.02 * index)  # Most arrive halfway through the import.
            apply(name)
        return toy.load().count_kept()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8)))[1:] == [3] * 7


def test_a_patch_of_two_modules_waits_until_both_have_finished(toy):
    toy.write("runner.py", f"import {toy.name}.sampler\ndef step():\n    return 10\n")
    name = toy.patch(
        modules=(f"{toy.name}.runner", f"{toy.name}.sampler"),
        plan=lambda runner, sampler: [
            Wrap(runner, "step", add_one),
            Wrap(sampler, "count_kept", add_one),
        ],
    )
    apply(name)
    assert (toy.load("runner").step(), toy.load().count_kept()) == (11, 3)


def test_a_module_that_moved_is_found_under_its_other_name(toy):
    toy.write("new/__init__.py", "")
    toy.write("new/home.py", "def count_kept():\n    return 5\n")
    apply(toy.patch(modules=((f"{toy.name}.old.home", f"{toy.name}.new.home"),)))
    toy.load()
    assert f"{toy.name}.new" not in sys.modules
    assert toy.load("new.home").count_kept() == 6


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"plan": raising(Unrecognised("the loop has gone"))}, "the loop has gone"),
        ({"plan": lambda sampler: [Wrap(sampler, "renamed", add_one)]}, "renamed"),
        ({"plan": lambda sampler: sampler.Gone}, "Gone"),
    ],
)
def test_unrecognised_code_warns_once_and_raises_if_named(toy, fields, reason):
    name = toy.patch(**fields)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        apply(toy.name)
        toy.load()
        apply(toy.name)
    (warning,) = seen
    assert warning.category is PatchWarning
    assert name in str(warning.message)
    assert reason in str(warning.message)
    assert status()[name].state == "unrecognised"
    with pytest.raises(PatchError, match=f"{name}.*{reason}"):
        apply(name)


def test_a_module_that_has_gone_is_noticed_when_the_package_is_imported(toy):
    toy.patch(modules=(f"{toy.name}.gone",))
    apply(toy.name)
    with pytest.warns(PatchWarning, match=f"no module {toy.name}.gone"):
        toy.load()


def test_a_named_patch_that_does_not_fit_raises_in_the_later_import(toy):
    apply(toy.patch(plan=raising(Unrecognised("no such loop"))))
    with pytest.raises(PatchError, match="no such loop"):
        toy.load()


def test_a_patch_is_never_half_applied_and_the_others_go_on(toy):
    def plan(sampler):
        yield Wrap(sampler.Sampler, "draw", add_one)
        yield Replace(sampler, "extra", 1)
        yield Wrap(sampler, "missing", add_one)

    broken, sound, sampler = toy.patch("broken", plan=plan), toy.patch(), toy.load()
    with pytest.raises(PatchError, match=broken):
        apply(broken, sound)
    assert sampler.Sampler().draw(1) == [1]
    assert not hasattr(sampler, "extra")
    assert sampler.count_kept() == 3


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"plan": raising(AlreadyFixed("it counts right"))}, "it counts right"),
        ({"versions": "<1.4"}, "<1.4, and this is 1.4"),
    ],
)
def test_a_patch_that_is_not_needed_stands_down_and_says_so(toy, caplog, fields, reason):
    name = toy.patch(**fields)
    with caplog.at_level(logging.INFO, "samplerkit_patches"):
        apply(name)
        assert toy.load().count_kept() == 2
    assert status()[name].state == "not needed"
    assert reason in status()[name].reason
    assert reason in caplog.text


@pytest.mark.parametrize("version", ["", "__version__ = 'main'", "__version__ = '0.1.dev7+g1'"])
def test_without_a_usable_version_the_structure_decides(toy, version):
    toy.write("__init__.py", version)
    apply(toy.patch(versions=">=1"))
    assert toy.load().count_kept() == 3


def test_a_version_that_is_set_late_still_counts(toy):
    toy.write("__init__.py", "from . import sampler\n__version__ = '3'")
    apply(toy.patch(versions="<2"))
    assert toy.load().count_kept() == 2


def test_names_are_read_from_left_to_right(toy):
    a, b = toy.patch("a"), toy.patch("b")
    assert select([toy.name, f"-{a}"]) == {b: False}
    assert select(["all", "none", a]) == {a: True}
    assert select([a, toy.name]) == {a: True, b: False}
    assert set(select(["all", f"-{toy.name}"])) == set(status()) - {a, b}


@pytest.mark.parametrize("function", [apply, revert])
def test_an_unknown_name_lists_the_known_ones_and_nothing_happens(toy, function):
    name = toy.patch()
    with pytest.raises(PatchError, match=f"'typo'.*{name}"):
        function(name, "-typo")
    assert status()[name] == Status("off")


@pytest.mark.parametrize(
    ("value", "kept"), [("", 4), ("none", 2), ("{0}.a", 3), ("all,-{0}.b", 3), ("-{0}.b", 3)]
)
def test_a_plugin_applies_its_engines_patches_unless_the_user_has_chosen(
    toy, monkeypatch, value, kept
):
    toy.patch("a"), toy.patch("b")
    monkeypatch.delenv(WORKER_VARIABLE, raising=False)
    monkeypatch.setenv(VARIABLE, value.format(toy.name))
    apply_unless_chosen(toy.name)
    assert toy.load().count_kept() == kept
