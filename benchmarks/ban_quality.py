"""How often a ban spoils the prose around it: with masking, with rewinding, and without bans.

The model writes stories, which are then cut after each sentence. It goes on from each cut with the
same seed, with the list and without. Where the reply without bans has its first match, the other
has a ban, and the words there are judged. Only text is read, so `measure` takes any engine.
"""

import argparse
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, get_args

from benchmarks import workloads
from tests.support.environment import MODEL

# isort: split
import torch

from samplerkit import Chain, apply
from samplerkit.text.folding import Match
from samplerkit.text.matcher import PhraseMatcher, matcher_tables
from samplerkit.text.vocabulary import Vocabulary
from tests.support.banned_definition import fold, matches

# Written by a language model, as the clichés of a small one's stories.
_CLICHES = """
    a testament to, a sense of, a mix of, a glimmer of, a reminder, a small village, a young,
    couldn't help but, couldn't shake, little did, once upon a time, one day, from that day,
    for the first time, in the heart of, the weight of, the scent of, the sound of, the air was,
    the sun began, took a deep breath, heart racing, eyes widened, barely above a whisper,
    sent shivers, filled with, knew that, began to, as the days, deep within, unlike any,
    nestled, tapestry, kaleidoscope, labyrinth, symphony, whisper, shimmer, glimmer, twinkl,
    sparkl, dappled, ember, ethereal, enigmatic, mysterious, ancient, vibrant, bustling, tranquil,
    serene, majestic, breathtaking, unwavering, newfound, determination, curiosity, adventure,
    journey, ventured, stumbled upon, discovered, suddenly, realized, secrets, shadows, magical,
    legendary, treasure, wisdom, courage, solace, beacon, realm, delve, intricate, towering,
    Elara, Aria, Luna, Lily, Clara, Eldoria, Willowdale
"""
PHRASES = [phrase.strip() for phrase in _CLICHES.split(",")]
HEROES = ["a lighthouse keeper", "a fox", "a retired soldier", "two sisters", "an old robot"]
HEROES += ["a baker", "a dragon", "a thief"]
PLOTS = ["a storm", "a locked door", "a long winter", "a letter", "a forest at night"]
SAMPLING = {"temperature": 0.8, "min_p": 0.05, "seed": 0}
STORY_TOKENS, REPLY_TOKENS = 160, 48
# After the first word of a match, so many more are judged than the match has.
WORDS_AFTER = 3
BATCH = 32
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)*")


class Word(NamedTuple):
    start: int
    is_flaw: bool


def judged_words(reply, known):
    """A flaw is a word that is not known, or the same as the one before it with only space between.

    The last word is left out, since the token limit may have cut it.
    """
    words, last = [], None
    for word in _WORD.finditer(reply):
        is_known = word[0] in known or word[0].removesuffix("'s") in known
        is_doubled = last and last[0] == word[0] and reply[last.end() : word.start()].isspace()
        words.append(Word(word.start(), bool(is_doubled) or not is_known))
        last = word
    return words[:-1]


def flaw_near(reply, plain, span, known):
    """Whether `reply` has a flaw at the place where `plain` has the match `span`.

    None if they part before that place, or if `reply` ends too soon after it to be judged.
    """
    start, end = span
    # A ban may replace the space or quote before the match too.
    shared = re.sub(r"\W+$", "", plain[:start])
    words = judged_words(reply, known)
    first = sum(word.start < len(shared) for word in words)
    last = first + len(_WORD.findall(plain[start:end])) + WORDS_AFTER
    if not reply.startswith(shared) or last > len(words):
        return None
    return any(word.is_flaw for word in words[max(first - 1, 0) : last])


def story_prompts(generate):
    """Each story's prompt, alone and with the story up to the end of each of its sentences."""
    asked = [f"Write a story about {hero} and {plot}." for hero in HEROES for plot in PLOTS]
    chats = [[{"role": "user", "content": text}] for text in asked]
    prompts = workloads.tokenizer().apply_chat_template(
        chats, tokenize=False, add_generation_prompt=True
    )
    stories = generate(prompts, SAMPLING | {"max_tokens": STORY_TOKENS})
    return [
        prompt + story[: cut.end()]
        for prompt, story in zip(prompts, stories, strict=True)
        for cut in re.finditer(r'^|\w[.!?]"?(?=\s)', story)
    ]


def measure(generate, ways, dictionary, match="start"):
    """Prints a row for `generate` without bans, and for each named function in `ways` with them.

    Each is `generate(prompts, settings) -> replies`. Both are texts, and the prompts have the chat
    template. The settings are samplerkit's and `max_tokens`. Prompt n gets the seed plus n.
    """
    prompts, settings = story_prompts(generate), SAMPLING | {"max_tokens": REPLY_TOKENS}
    bans = {"banned_strings": PHRASES, "banned_strings_match": match}
    runs = {"No bans": _timed(generate, prompts, settings)}
    runs |= {name: _timed(way, prompts, settings | bans) for name, way in ways.items()}
    plain, _ = runs["No bans"]
    # A name that the story has already used is no flaw.
    known = [_Known(dictionary, set(_WORD.findall(fold(prompt)))) for prompt in prompts]

    print(f"{len(PHRASES)} phrases, {len(prompts)} replies of {REPLY_TOKENS} tokens\n")
    print("| | Matches | Places judged | With a flaw | Flaws in 1,000 words | Tokens a second |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (replies, speed) in runs.items():
        verdicts, words = [], []
        for reply, other, words_known in zip(replies, plain, known, strict=True):
            words += judged_words(reply, words_known)
            if spans := matches(PHRASES, other, match):
                verdicts.append(flaw_near(reply, other, spans[0], words_known))
        flaws, judged = verdicts.count(True), len(verdicts) - verdicts.count(None)
        found = sum(len(matches(PHRASES, reply, match)) for reply in replies)
        rate = 1000 * sum(word.is_flaw for word in words) / len(words)
        share = f"{flaws} ({flaws / judged:.1%})"
        print(f"| {name} | {found} | {judged} | {share} | {rate:.1f} | {speed:.0f} |")


@dataclass
class _Known:
    dictionary: set[str]
    in_prompt: set[str]

    def __contains__(self, word):
        return word in self.dictionary or word in self.in_prompt


def _timed(generate, prompts, settings):
    """The replies, folded as a match is; and their tokens for each second."""
    start = time.perf_counter()
    replies = generate(prompts, settings)
    seconds = time.perf_counter() - start
    tokens = sum(len(workloads.encode(reply)) for reply in replies)
    return [*map(fold, replies)], tokens / seconds


def read_dictionary(path):
    return set(fold(Path(path).read_text("utf-8")).split())


class _Reply:
    """One reply as it is drawn. If it rewinds, its chain has no bans."""

    def __init__(self, settings, seed, rewinds):
        fields, tokenizer = dict(settings), workloads.tokenizer()
        self._most, self._seed, self._end = fields.pop("max_tokens"), seed, tokenizer.eos_token_id
        phrases = tuple(fields.pop("banned_strings", ())) if rewinds else ()
        match = fields.get("banned_strings_match", "start")
        self._matcher = PhraseMatcher(*matcher_tables(Vocabulary.of(tokenizer), phrases, match))
        self._chain = Chain(fields, tokenizer)
        self.tokens, self.is_done, self._banned_at = [], False, defaultdict(list)

    def draw(self, logits):
        """Adds a token. Returns how many, counting that one, were then taken back."""
        position = len(self.tokens)
        logits[self._banned_at[position]] = -torch.inf
        (logits,) = apply(logits[None], [self.tokens], [self._chain])
        # The noise depends on the seed and the position alone, so only a ban changes a draw.
        generator = torch.Generator().manual_seed(self._seed << 16 | position)
        noise = torch.empty_like(logits).exponential_(generator=generator)
        self.tokens.append(int((logits - noise.log()).argmax()))

        self._matcher.read(self.tokens[-1])
        is_last = self.tokens[-1] == self._end or len(self.tokens) == self._most
        back = self._matcher.matched_at_end() if is_last else self._matcher.matched
        self.is_done = is_last and not back
        if back:
            start = len(self.tokens) - back
            self._banned_at[start].append(self.tokens[start])
            for later in range(start + 1, self._most):
                self._banned_at.pop(later, None)
            del self.tokens[start:]
            self._matcher.rewind(start)
        return back


def through_transformers(model, rewinds):
    """A `generate` for `measure`, as a plain loop over batches."""
    tokenizer = workloads.tokenizer()

    def generate(prompts, settings):
        replies = [_Reply(settings, settings["seed"] + n, rewinds) for n in range(len(prompts))]
        by_length = sorted(zip(prompts, replies, strict=True), key=lambda pair: len(pair[0]))
        for start in range(0, len(prompts), BATCH):
            _run_batch(model, *zip(*by_length[start : start + BATCH], strict=True))
        return [tokenizer.decode(it.tokens, skip_special_tokens=True) for it in replies]

    return generate


@torch.inference_mode()
def _run_batch(model, prompts, replies):
    """Tokens that are taken back stay in the model's cache, and the attention mask hides them."""
    given = workloads.tokenizer()(prompts, padding=True, padding_side="left", return_tensors="pt")
    ids, mask, cache = given.input_ids, given.attention_mask, None
    rows = [*zip(ids[:, -1].tolist(), replies, strict=True)]
    while rows:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = model(ids, mask, positions, cache, use_cache=True, logits_to_keep=1)
        for number, (_, reply) in enumerate(rows):
            if back := reply.draw(output.logits[number, -1]):
                # The newest was never fed. The last one that stays is fed again, for its logits.
                mask[number, mask[number].nonzero()[-back:]] = 0
        going = [number for number, (_, reply) in enumerate(rows) if not reply.is_done]
        cache = output.past_key_values
        if len(going) < len(rows):
            cache.batch_select_indices(torch.tensor(going, dtype=torch.long))
        rows = [rows[number] for number in going]
        ids = torch.tensor([(reply.tokens or [last])[-1:] for last, reply in rows])
        mask = torch.nn.functional.pad(mask[going], (0, 1), value=1)


def main():
    from transformers import AutoModelForCausalLM

    parser = argparse.ArgumentParser("python -m benchmarks.ban_quality", description=__doc__)
    parser.add_argument(
        "--dictionary",
        default="/usr/share/dict/american-english-huge",
        help="a word on each line; the default is that of Debian's wamerican-huge",
    )
    parser.add_argument("--match", choices=get_args(Match), default="start")
    arguments = parser.parse_args()
    dictionary = read_dictionary(arguments.dictionary)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    masking, rewinding = (through_transformers(model, rewinds) for rewinds in (False, True))
    print(f"{workloads.hardware()}; {MODEL}")
    measure(masking, {"Masking": masking, "Rewinding": rewinding}, dictionary, arguments.match)


if __name__ == "__main__":
    main()
