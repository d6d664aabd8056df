"""DRY on a word that `logit_bias` forces, so that the only repeat is in the generated text.

With an allowed length of 2, the word comes three times: the fourth would extend a match of two.
"""

from samplerkit.check.bench import Bench, Forced, repeated_word
from samplerkit.check.client import Fields, Refused
from samplerkit.check.probes.breaks import DRY
from samplerkit.check.report import Finding, Undecided, Verdict

# Far more than the bias of 100.
DRY_AFTER_TWO = {**DRY, "dry_allowed_length": 2}
LONG_RUN = 10


def dry_history(bench: Bench) -> Finding:
    forced = forced_word(bench)
    request = {**forced.request, **DRY_AFTER_TWO}
    text = bench.text(request)
    if text != forced.text:
        if text.replace(" ", "").startswith(forced.word * 3):
            return Finding(Verdict.WORKS, f"stopped a forced word after 3 times: {text!r}")
        return Finding(Verdict.WRONG, f"penalised a match below the allowed length: {text!r}")
    if repeated_word(bench.text({**request, "max_tokens": LONG_RUN}), LONG_RUN) == forced.word:
        evidence = f"let a forced word repeat {LONG_RUN} times: it sees only the prompt"
        return Finding(Verdict.WRONG, evidence)
    return Finding(Verdict.WRONG, "let a forced word come a 4th time: it misses the newest tokens")


def dry_in_chat(bench: Bench) -> Finding:
    forced = forced_word(bench)
    chat = {name: value for name, value in forced.request.items() if name != "prompt"}
    chat["messages"] = [{"role": "user", "content": "Hi"}]
    try:
        if not repeats(bench, chat, forced):
            raise Undecided("logit_bias does not force a word in chat")
    except Refused as refusal:
        raise Undecided(f"a plain chat request got {refusal}") from None
    if not repeats(bench, {**chat, **DRY_AFTER_TWO}, forced):
        return Finding(Verdict.WORKS, "stopped a forced word in a chat reply")
    long_run = {**DRY_AFTER_TWO, "max_tokens": LONG_RUN}
    if not repeats(bench, {**chat, **long_run}, forced):
        return Finding(Verdict.WORKS, "stopped a forced word in a chat reply, though late")
    if repeats(bench, {**forced.request, **long_run}, forced):
        raise Undecided("needs DRY to see generated text")
    return Finding(Verdict.IGNORED, "stops a forced word in a completion, but not in a chat reply")


def forced_word(bench: Bench) -> Forced:
    bench.require("dry")
    if bench.forced is None:
        raise Undecided("needs logit_bias to force a word")
    return bench.forced


def repeats(bench: Bench, request: Fields, forced: Forced) -> bool:
    return repeated_word(bench.text(request), request["max_tokens"]) == forced.word
