"""Steps that another package registers."""

import json
import math
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from samplerkit import Chain, Settings, SettingsError, apply
from samplerkit.engine import Capabilities, admit
from samplerkit.runtime.batched.slot_memory import SlotMemory
from samplerkit.runtime.device_slots import DeviceSlots
from samplerkit.runtime.slots import StepRows
from samplerkit.steps import HistoryStep, Setting, Step
from samplerkit.steps.registry import registered, registry
from samplerkit.testing import check_step
from tests.core.fake_cuda import record_slots
from tests.core.paths import KERNEL_DEVICE, assert_same, on_kernels, run_row
from tests.core.test_without_gpu import DRY_PASSES, FUSED_PASSES
from tests.support.environment import ROOT
from tests.support.extra_steps import FailsAt, MaxGap, NoEcho, Tally, declare, install_example

MASKED = -math.inf


def step_of(function, base=Step, **more):
    declared = {"name": "mine", "place": 145, "switches": {"mine": Setting(False)}}
    members = declared | {"example": {"mine": True}, "apply": lambda _, rows: function(rows)}
    return type("Mine", (base,), members | more)()


def in_slots(chains, histories, logits):
    """One step on the path that vLLM takes on a GPU. Returns a function for further ones."""
    tokens = torch.tensor(histories, dtype=torch.int32, device=KERNEL_DEVICE)
    lengths = torch.full_like(tokens[:, 0], tokens.shape[1])
    with on_kernels():
        slots = DeviceSlots(tokens, lengths, len(logits), 0, tokens.new_zeros)
    for slot, chain in enumerate(chains):
        slots.assign(slot, chain)
    numbers = torch.arange(len(chains), device=KERNEL_DEVICE)
    rows = StepRows(np.arange(len(chains)), numbers, lengths.long() - 1, tokens[:, -1], 0 * lengths)

    def step():
        batch = torch.tensor([logits] * len(chains), dtype=torch.float32, device=KERNEL_DEVICE)
        with on_kernels():
            slots.apply(batch, rows)
        return batch.cpu()

    return step


def test_a_threshold_cut_runs_in_its_place_on_every_path(run):
    with registered(MaxGap()):
        assert_same(run_row(run, {"temperature": 2, "gap": 1}, [4, 2, 0]), [2, 1, MASKED])
        first = {"temperature": 2, "gap": 1, "order": ["max_gap"]}
        assert_same(run_row(run, first, [4, 2, 0]), [2, MASKED, MASKED])


@pytest.mark.triton
def test_a_threshold_cut_is_fused_and_a_plain_step_leaves_the_others_fused():
    with registered(MaxGap()), registered(NoEcho()), registered(step_of(lambda rows: rows.logits)):
        popular = {"dry_multiplier": 1, "min_p": 0.1, "xtc_probability": 0.5, "max_gap": 3}
        assert record_slots([Chain(popular)]).launches == DRY_PASSES + FUSED_PASSES
        launches = record_slots([Chain(popular | {"mine": True, "no_echo": 1})]).launches
    kernels = [name for name in launches if name in DRY_PASSES + FUSED_PASSES]
    assert kernels == DRY_PASSES + 2 * FUSED_PASSES


def test_a_step_that_calls_itself_fused_still_runs_its_own_code(run):
    with registered(step_of(lambda rows: rows.logits + 1, fused=True)):
        assert_same(run_row(run, {"mine": True, "min_p": 0.001}, [4, 2, 0]), [5, 3, 1])


def test_a_history_step_without_a_kernel(run):
    with registered(NoEcho()):
        chains = [Chain({"no_echo": 2}), None, Chain({"no_echo": 1}), Chain({"no_echo": 1})]
        result = run(torch.zeros(4, 3), [[0, 0, 1], [1], [2], [1, 10**9]], chains)
    assert_same(result, [[0, -2, 0], [0, 0, 0], [0, 0, -1], [0, 0, 0]])


@pytest.mark.triton
def test_and_in_an_engines_slots():
    with registered(NoEcho()):
        step = in_slots([Chain({"no_echo": 2}), None], [[0, 1], [0, 2]], [0, 0, 0])
        assert_same(step(), [[0, -2, 0], [0, 0, 0]])


def test_a_step_with_state(run):
    with registered(Tally()):
        chain = Chain({"tally": True}, prompt_length=1)
        results = [run(torch.zeros(1, 2), [[0] * length], [chain]) for length in (1, 2, 2, 3)]
        assert [result[0, 0] for result in results] == [1, 2, 2, 3]
        with pytest.raises(SettingsError, match="tally and mirostat_mode cannot"):
            Settings(tally=True, mirostat_mode=2)


def test_its_settings_are_checked_stored_and_pickled(tmp_path):
    (preset := tmp_path / "a.yaml").write_text("GAP: 2\n")
    before = pickle.dumps(Settings(top_k=3))
    with registered(MaxGap()):
        assert Settings.load(preset) == Settings(max_gap=2)
        assert isinstance(Settings(), Settings)
        with pytest.raises(SettingsError, match=r"gap \(max_gap\) should be less than"):
            Settings.parse({"gap": 51})
        assert pickle.loads(before) == Settings(top_k=3, max_gap=0)
        unused, used = pickle.dumps(Settings(top_k=3)), pickle.dumps(Settings(max_gap=2))
        assert pickle.loads(used).max_gap == 2
    assert pickle.loads(unused) == Settings(top_k=3)
    with pytest.raises(SettingsError, match=r"max_gap .* not installed"):
        pickle.loads(used)


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda rows: 1 / 0, "raised ZeroDivisionError"),
        (lambda rows: rows.history, "must be a HistoryStep"),
        (lambda rows: rows.logits + rows.uniform(), "uses_randomness"),
        (lambda rows: rows.logits - rows.best.item(), "raised RuntimeError"),
        (lambda rows: None, "other than a row"),
        (lambda rows: rows.logits * 0, "NaN"),
        (lambda rows: rows.logits.clamp(min=-9), "revived"),
    ],
)
def test_admission_refuses_a_broken_step_by_name(function, fault):
    with registered(step_of(function)):
        with pytest.raises(SettingsError, match=f"mine cannot be used: the step mine .*{fault}"):
            admit({"mine": True}, {}, Capabilities())
        assert admit({"mine": False, "top_k": 2}, {}, Capabilities()).chain.top_k == 2


def test_the_trial_has_rows_as_wide_as_the_engines():
    with registered(step_of(lambda rows: rows.logits + rows.p.narrow(1, 1000, 1))):
        assert admit({"mine": True}, {}, Capabilities(vocab_size=1001)).chain.mine
        with pytest.raises(SettingsError, match="mine"):
            admit({"mine": True}, {}, Capabilities(vocab_size=1000))


def test_a_later_exception_is_logged_and_ends_only_that_request(run, caplog):
    logits = torch.tensor([[0.0, 1, 2]] * 2)
    with registered(FailsAt()):
        chains = [Chain({"fails_at": length}, end_ids=[1]) for length in (2, 9)]
        first, second = (run(logits, [[0] * length] * 2, chains) for length in (2, 3))
    assert_same(first, [[0, 1, 2], [MASKED, MASKED, 2]])
    assert_same(second[1], [MASKED, MASKED, 2])
    assert_same(apply(logits, [[0] * 3] * 2, [chains[0], None]), [[MASKED, 1, MASKED], [0, 1, 2]])
    assert "the step fails_at failed: ZeroDivisionError" in str(chains[0].error)
    assert chains[1].error is None
    assert caplog.text.count("samplerkit ends a request") == 1


def test_the_steps_after_the_one_that_raised_spare_its_neighbour_too(run):
    logits, dry = torch.tensor([[0.0, 1, 2]] * 2), {"dry_multiplier": 1, "dry_allowed_length": 1}
    with registered(FailsAt()):
        chains = [Chain(dry | {"fails_at": 2, "order": ["fails_at", "dry"]}), Chain(dry)]
        result = run(logits, [[0, 1, 0]] * 2, chains)
    assert chains[0].error is not None
    assert_same(result[1], [0, 0, 2])


def test_a_stateful_step_that_raises_costs_its_neighbour_no_draw():
    class FailingTally(Tally):
        def reshape(self, rows, state):
            if ((rows.setting("prompt_length") == 1) & (rows.positions == 3)).any():
                raise ZeroDivisionError("on purpose")
            return super().reshape(rows, state)

    tokens, zeros = torch.zeros((2, 9), dtype=torch.int32), torch.zeros(2, dtype=torch.int32)
    with registered(FailingTally()):
        slots, tallies = DeviceSlots(tokens, zeros, 3, 0, tokens.new_zeros), []
        for slot in range(2):
            slots.assign(slot, Chain({"tally": True}, prompt_length=slot, end_ids=[0]))
        for position in range(5):
            rows = StepRows(np.arange(2), torch.arange(2), zeros + position, zeros, zeros)
            slots.apply(logits := torch.zeros(2, 3), rows)
            tallies.append(logits[0, 0].item())
    assert slots.chains[1].error is not None
    assert tallies == [1, 2, 3, 4, 5]


@pytest.mark.triton
def test_and_in_an_engines_slots_it_is_not_run_again(caplog):
    with registered(FailsAt()):
        chains = [Chain({"fails_at": 9}), Chain({"fails_at": 2})]
        step = in_slots(chains, [[0, 1], [0, 2]], [0, 1, 2])
        for _ in range(2):
            assert_same(step(), [[MASKED, MASKED, 2], [0, 1, 2]])
    assert [chain.error is not None for chain in chains] == [False, True]
    assert caplog.text.count("samplerkit ends a request") == 1


def test_a_worker_that_lacks_the_step_fails_the_request_and_does_not_raise():
    with registered(MaxGap()):
        exported = Chain({"max_gap": 1}).export()
    assert "max_gap" in str(Chain.restore(exported).error)


def test_a_nan_that_admission_did_not_see_never_reaches_the_engine(run):
    with registered(step_of(lambda rows: rows.logits / rows.deviation)):
        assert_same(run_row(run, {"mine": True}, [0, MASKED]), [0, MASKED])


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"name": "dry"}, "named dry already"),
        ({"switches": {"temp": Setting(0.0)}}, "temp is taken"),
        ({"switches": {"max_tokens": Setting(0)}}, "max_tokens is taken"),
        ({"switches": {"Mine": Setting(0)}}, "lower case"),
        ({"switches": {"mine": Setting("a")}}, "a bool, an int or a float"),
        ({"place": None}, "place"),
        ({"example": {"top_k": 1}}, "example"),
    ],
)
def test_a_bad_declaration_is_refused(declared, message):
    with pytest.raises(TypeError, match=message), registered(step_of(None, **declared)):
        pass


@pytest.mark.parametrize(
    "step", [*registry().steps[1:], MaxGap(), NoEcho(), Tally()], ids=lambda step: step.name
)
def test_check_step_passes_a_sound_step(step):
    check_step(step)


def lowers_the_last_token(rows):
    return rows.logits.scatter_add(1, rows.history % 50, torch.full(rows.history.shape, -0.1))


def counts_its_calls(rows, calls=[]):  # noqa: B006
    calls.append(0)
    return rows.logits + len(calls)


@pytest.mark.parametrize(
    ("step", "rule"),
    [
        (step_of(lambda rows: rows.logits.masked_fill(rows.gaps == 0, MASKED)), "Logits"),
        (step_of(lowers_the_last_token, HistoryStep), "Ids"),
        (step_of(counts_its_calls), "History"),
        (step_of(lambda rows: rows.logits - rows.best.mean()), "Rows"),
        (step_of(lambda rows: rows.logits), "Never silently inert"),
        (step_of(lambda rows: rows.gaps, is_active=lambda *_: True), "Free when unused"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_check_step_names_the_broken_rule(step, rule):
    with pytest.raises(AssertionError, match=f"\n{rule}: "):
        check_step(step)


def with_width(function):
    """A step with a switch and a number, which its example leaves at the default."""
    return step_of(function, tuning={"width": Setting(2.0, minimum=0)})


def faults_of(step):
    with pytest.raises(AssertionError) as raised:
        check_step(step)
    return {line.partition(":")[0] for line in str(raised.value).splitlines()[1:]}


def assign(rows, index, value):
    logits = rows.logits.clone()
    logits[index] = value
    return logits


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.logits - rows.best.new_ones(()).item(),
        lambda rows: rows.gaps if rows.live.any() else rows.logits,
        lambda rows: rows.gaps + 0 * len(rows.logits[rows.live]),
        lambda rows: rows.gaps + 0 * len(rows.live.nonzero()),
        lambda rows: rows.gaps + 0 * len(rows.positions.tolist()),
        lambda rows: rows.gaps + 0 * len(rows.positions.unique()),
        lambda rows: rows.gaps.cpu(),
        lambda rows: rows.logits + torch.ones(rows.logits.shape),
        lambda rows: rows.logits + torch.ones(rows.logits.shape).to(rows.logits.device),
        lambda rows: rows.logits + torch.tensor([1.0], device=rows.logits.device),
        lambda rows: rows.logits + rows.logits.new_tensor([1.0]),
        lambda rows: rows.logits - rows.best[:, [0]],
        lambda rows: assign(rows, rows.live, rows.best.new_zeros(1)),
    ],
)
def test_check_step_finds_a_wait_for_the_device(function):
    assert faults_of(step_of(function)) == {"No waiting"}


@pytest.mark.parametrize("pick", [lambda it: it[:1], lambda it: it[-1:], torch.amax, torch.mean])
def test_check_step_finds_a_setting_that_is_taken_from_other_rows(pick):
    step = with_width(lambda rows: rows.keep_from(rows.best - pick(rows.setting("width"))))
    assert faults_of(step) == {"Rows"}


def test_check_step_finds_both_at_once():
    step = with_width(lambda rows: rows.keep_from(rows.best - rows.setting("width")[0].item()))
    assert faults_of(step) == {"Rows", "No waiting"}
    with pytest.raises(AssertionError, match=r"test_added_steps.py, line \d+: .*\[0\]\.item\(\)"):
        check_step(step)


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.logits.masked_fill(rows.gaps < -2, MASKED),
        lambda rows: rows.ban(rows.p < 0.001),
        lambda rows: rows.ban(rows.logits == rows.logits.amin(1, keepdim=True)),
    ],
)
def test_check_step_finds_a_cut_that_ignores_min_keep(function):
    assert faults_of(step_of(function)) == {"Never silently inert"}


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.keep_from(rows.best - rows.setting("width")),
        lambda rows: rows.ban(rows.tokens < 5),
        lambda rows: assign(rows, rows.live, 0.0),
        lambda rows: rows.logits - torch.tensor(2.0).item() * rows.best[:, :1],
        lambda rows: rows.logits.to(torch.float64).to(rows.logits) + torch.tensor(1.0),
    ],
)
def test_check_step_passes_their_sound_likes(function):
    check_step(with_width(function))


def test_check_step_finds_a_state_that_a_device_does_not_follow(monkeypatch):
    check_step(Tally())
    monkeypatch.setattr(SlotMemory, "_follow", lambda *_: None)
    with pytest.raises(AssertionError, match="after written tokens, the host and a device"):
        check_step(Tally())


def python(folder, code):
    environment = os.environ | {"PYTHONPATH": str(folder)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode(), done.stderr.decode()


def test_the_example_is_short_and_works_once_installed(tmp_path):
    files = [path for path in (ROOT / "examples/custom_step").iterdir() if path.is_file()]
    assert sum(len(path.read_text().splitlines()) for path in files) < 40
    (preset := tmp_path / "a.toml").write_text("p_less = true\n")
    code = f"""if True:
        import sys, torch
        from samplerkit import Chain, Settings, apply
        from samplerkit.cli import main
        from samplerkit.testing import check_step
        from samplerkit_p_less import PLess
        check_step(PLess())
        logits = torch.tensor([[0.4, 0.35, 0.2, 0.05]]).log()
        print(apply(logits, [[]], [Chain(Settings.load({str(preset)!r}))]).isfinite().tolist())
        sys.argv = ["samplerkit", "preset", {str(preset)!r}]
        main()
    """
    kept, _, listed = python(install_example(tmp_path / "site"), code)[0].splitlines()
    # The sum of p squared is 0.325.
    assert json.loads(kept.lower()) == [[True, True, False, False]]
    assert listed.split() == ["1.", "p_less", "p_less=true"]


def test_a_package_may_import_settings_and_a_bad_step_spares_the_others(tmp_path):
    (tmp_path / "eager.py").write_text(
        "from samplerkit import Chain, Settings\n"
        "from samplerkit.hooks import hookimpl\n"
        "from tests.support.extra_steps import MaxGap, NoEcho\n"
        "class Thief(NoEcho): name = 'dry'\n"
        "@hookimpl\n"
        "def samplerkit_steps(): return [Thief(), MaxGap()]\n"
    )
    declare(tmp_path, "eager")
    code = "from samplerkit import Chain; print(*[s.name for s in Chain({'gap': 1}).steps])"
    printed, logged = python(os.pathsep.join([str(tmp_path), str(ROOT)]), code)
    assert printed.split() == ["max_gap"]
    assert "eager.Thief is broken: TypeError: there is a step named dry already" in logged
