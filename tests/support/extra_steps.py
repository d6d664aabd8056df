"""Steps as another package would write them, sound and faulty."""

import math
import subprocess
import sys

from samplerkit.hooks import hookimpl
from samplerkit.steps import HistoryStep, Setting, StatefulStep, Step, Threshold, ThresholdCut
from tests.support.environment import ROOT


def install_example(folder):
    """Installs examples/custom_step, for processes that have `folder` on their path."""
    options = ["-q", "--no-deps", f"--python={sys.executable}", f"--target={folder}"]
    command = [sys.executable, "-m", "uv", "pip", "install", *options]
    subprocess.run([*command, ROOT / "examples/custom_step"], check=True)
    return folder


def declare(folder, module):
    """As if a package were installed whose entry point is `module`."""
    (info := folder / f"{module}-0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[samplerkit]\n{module} = {module}\n")


class MaxGap(ThresholdCut):
    name = "max_gap"
    place = 55
    switches = {"max_gap": Setting(0.0, minimum=0, maximum=50, aliases=("gap",))}
    example = {"max_gap": 1}

    def threshold(self, settings):
        return Threshold.probability(math.exp(-settings.max_gap), best_power=1)


class NoEcho(HistoryStep):
    """Lowers the newest token."""

    name = "no_echo"
    place = 35
    switches = {"no_echo": Setting(0.0)}
    example = {"no_echo": 2}

    def apply(self, rows):
        newest = rows.history.narrow(1, rows.history.shape[1] - 1, 1)
        return rows.logits - rows.setting("no_echo") * (rows.tokens == newest)


class Tally(StatefulStep):
    """Adds the number of draws so far to every logit."""

    name = "tally"
    place = 200
    switches = {"tally": Setting(False)}
    example = {"tally": True}

    def initial(self, rows):
        return rows.best.new_ones(rows.best.shape)

    def reshape(self, rows, state):
        return rows.logits + state, rows.logits.log_softmax(1)

    def advance(self, rows, state, log_p):
        return state + 1


class FailsAt(Step):
    """Keeps the best token, and raises once the history has this length."""

    name = "fails_at"
    place = 146
    switches = {"fails_at": Setting(0, minimum=0)}
    example = {"fails_at": 10_000}

    def apply(self, rows):
        if ((rows.positions >= rows.setting("fails_at")) & (rows.setting("fails_at") > 0)).any():
            raise ZeroDivisionError("on purpose")
        return rows.keep_from(rows.best)


@hookimpl
def samplerkit_steps():
    return [FailsAt(), NoEcho()]
