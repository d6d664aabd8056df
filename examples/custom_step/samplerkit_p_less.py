"""p-less sampling: keep the tokens whose probability is at least the sum of all p squared."""

from samplerkit.hooks import hookimpl
from samplerkit.steps import Setting, Step


class PLess(Step):
    name = "p_less"
    place = 145  # Between min-p and XTC.
    switches = {"p_less": Setting(False)}
    example = {"p_less": True}

    def apply(self, rows):
        threshold = rows.p.square().sum(1, keepdim=True)
        return rows.keep_from(rows.logit_of(threshold.log()))


@hookimpl
def samplerkit_steps():
    return [PLess()]
