"""A step that has any model say a set text, for tests that need a certain reply from a server."""

import numpy as np

from samplerkit.hooks import hookimpl
from samplerkit.steps import Setting, Step

LOOP = " apple river" * 60
CALL = (
    "<tool_call>\n<function=write_file>\n<parameter=path>\na\n</parameter>\n<parameter=content>\n"
)
CALLED = "\n</parameter>\n</function>\n</tool_call>"
SCRIPTS = {
    "a call that loops": f"Ok.\n{CALL}{LOOP}",
    "a call, and one that loops": f"{CALL}b{CALLED}\n{CALL}{LOOP}",
    "a call within a thought": f"<think>Hm.{CALL}one two three four five six{CALLED}<|im_end|>",
    "an answer that loops": LOOP,
    "a loop that ends": f"{LOOP[: 12 * 18]}<|im_end|>",
    "stops in a thought": "<think>a, b, c</think>\nd, e<|im_end|>",
}


def script(name):
    """The setting that picks it."""
    return {"script": [*SCRIPTS].index(name) + 1}


class Scripted(Step):
    name = "script"
    place = 1
    switches = {"script": Setting(0, minimum=0, maximum=len(SCRIPTS))}
    example = {"script": 1}
    may_mask = False

    def make_table(self, settings, tokens):
        ids = tokens.vocabulary.encode_mid_line([*SCRIPTS.values()][settings.script - 1])
        return np.array([len(ids), *ids], np.int32)

    def apply(self, rows):
        at = rows.positions - rows.setting("prompt_length")
        wanted = rows.table(1 + at).where(at < rows.table(0), -1)
        return rows.logits + 100 * (rows.tokens == wanted)


@hookimpl
def samplerkit_steps():
    return [Scripted()]
