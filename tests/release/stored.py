"""What users can store since format 2, and what it means, as data.

tests/cases/stored_2.json is what `python -m tests.release.stored` printed at commit 66417e2.
"""

import base64
import json
import pickle
import tempfile
from pathlib import Path

from samplerkit import Settings
from samplerkit.engine import Capabilities, Request, Vocabulary, admit, load_policy

SETTINGS = {
    **{"loop_guard": "watch", "loop_tokens": 500, "loop_message": "Stop. é"},
    **{"thinking_start": "<a>", "thinking_end": "</a>", "banned_strings": ["a testament", "Aria"]},
    **{"dry_multiplier": 0.8, "dry_whole_words": True, "dry_whole_words_optional": True},
    **{"no_repeat_ngram_size": 30, "no_repeat_ngram_range": 90, "no_repeat_ngram_exempt_ids": [7]},
}
FILES = {
    "policy.yaml": """
preset: house.json
loop_guard: true
for_tools: {temperature: 0.2, top_p: 0.95}
presets:
  rp:
    preset: precise
    banned_strings: [a testament to]
    ban_eos_token: true
    force: {dry_multiplier: 0.8}
    limits: {temperature: [0, 1.5]}
  ocr: {ngram_size: 30, window_size: 90, max_tokens: 100}
force: {loop_tokens: 600}
limits: {max_tokens: [1, 8192], thinking_token_budget: [0, 512]}
""",
    "house.json": '{"name": "House", "min_p": 0.05, "rep_pen": 1.1}',
}
BODIES = [{}, {"tools": [{}]}, {"model": "rp", "dry_multiplier": 0}, {"preset": "ocr", "top_k": 3}]


def plans():
    engine = Capabilities(
        tokenizer=Vocabulary(["a"], (), lambda _: []),
        runs_guard=True,
        budgets=["max_tokens", "thinking_token_budget"],
        most_bans=8,
        eos_id=0,
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        policy = load_policy(str(Path(folder, "policy.yaml")))
    for body in BODIES:
        plan = admit(body, policy, engine, Request.of(body))
        budgets = {name: plan.budget(name, None) for name in engine.budgets}
        settings = plan.settings.model_dump(mode="json", exclude_defaults=True)
        yield {"settings": settings, "budgets": budgets, "bans": [*plan.bans]}


if __name__ == "__main__":
    pickled = base64.b64encode(pickle.dumps(Settings(**SETTINGS))).decode()
    print(json.dumps({"pickle": pickled, "plans": [*plans()]}, indent=1))
