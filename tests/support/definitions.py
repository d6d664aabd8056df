"""Every step as a plain, slow statement on Python lists. It shares no code with the product.

Settings are a dict with canonical names. A masked logit is -inf.
"""

import math
import unicodedata
from collections import Counter
from dataclasses import dataclass, field

MASKED = -math.inf
MASKED_FROM = -1e9
HISTORY_STEPS = ["penalties", "dry", "no_repeat_ngram"]
LAST_STEPS = ["adaptive_p", "mirostat"]
DEFAULT_ORDER = [
    *HISTORY_STEPS,
    *["top_n_sigma", "temperature", "smoothing", "top_k", "top_p", "typical", "epsilon", "eta"],
    *["tfs", "top_a", "min_p", "xtc"],
]

# How Unicode's names begin in the scripts that are written without spaces.
UNSPACED = (
    *("CJK UNIFIED", "CJK COMPATIBILITY IDEOGRAPH", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA"),
    *("COMBINING KATAKANA", "BOPOMOFO", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"),
    *("IDEOGRAPHIC ITERATION", "IDEOGRAPHIC CLOSING", "IDEOGRAPHIC NUMBER ZERO"),
)


def softmax(logits):
    best = max(logits)
    weights = [math.exp(x - best) for x in logits]
    total = math.fsum(weights)
    return [w / total for w in weights]


def entropy(logits):
    return -math.fsum(p * math.log(p) for p in softmax(logits) if p > 0)


def live(logits):
    return [x for x in logits if x != MASKED]


def starts_word(text):
    """For a text that begins with a whole character."""
    return bool(text) and (text[0].isspace() or unicodedata.name(text[0], "").startswith(UNSPACED))


def tokenizer_facts(tokenizer, breakers=("\n", ":", '"', "*")):
    """The keywords of `Request` that follow from a tokenizer that keeps spaces in its tokens."""
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    sequences = []
    for breaker in breakers:
        for cut in range(1, len(breaker)):
            tail = tokenizer.encode(breaker[cut:], add_special_tokens=False)
            sequences += [[i, *tail] for i, t in enumerate(texts) if t.endswith(breaker[:cut])]
    return {
        "breakers": special | {i for i, t in enumerate(texts) if any(b in t for b in breakers)},
        "sequences": sequences,
        "protected": special | {i for i, t in enumerate(texts) if "\n" in t},
        # It leaves out those that begin with part of a character. test_whole_words.py has them.
        "word_starts": {i for i, text in enumerate(texts) if starts_word(text)},
    }


@dataclass
class Request:
    """Call `logits = request(logits, history)` once per token, in order.

    XTC's coin is not part of its definition: `xtc_fires` says how it fell.
    """

    settings: dict
    prompt_length: int = 0
    breakers: set = field(default_factory=set)
    sequences: list = field(default_factory=list)
    protected: set = field(default_factory=set)
    # None without a tokenizer.
    word_starts: set | None = None
    xtc_fires: bool = True
    state: float | None = None
    earlier_p: list | None = None

    def __call__(self, logits, history):
        logits, history = [float(x) for x in logits], [int(token) for token in history]
        for step in self.order():
            logits = getattr(self, step)(logits, history)
        return logits

    def get(self, name, default=0):
        return self.settings.get(name, default)

    def order(self):
        named = [step for step in self.get("order", []) if step not in LAST_STEPS]
        first = [step for step in HISTORY_STEPS if step not in named]
        order = first + named + [step for step in DEFAULT_ORDER if step not in first + named]
        if self.get("temperature_last"):
            order.sort(key=lambda step: step in ("temperature", "smoothing"))
        return order + LAST_STEPS

    def start(self, history, reach=0):
        start = self.prompt_length if self.get("ignore_prompt") else 0
        return max(start, len(history) - reach) if reach > 0 else start

    def keep(self, logits, kept, scores=None):
        """Keep what scores as well as the worst of `kept`, and min_keep tokens at least."""
        scores = scores or logits
        ranked = sorted(live(scores), reverse=True)
        floor = ranked[min(max(kept, self.get("min_keep"), 1), len(ranked)) - 1]
        return [x if score >= floor else MASKED for x, score in zip(logits, scores, strict=True)]

    def keep_likely(self, logits, least):
        return self.keep(logits, sum(p >= least for p in softmax(logits)))

    def keep_mass(self, logits, scores, limit):
        mass = kept = 0
        for _, p in sorted(zip(scores, softmax(logits), strict=True), reverse=True):
            mass, kept = mass + p, kept + 1
            if mass >= limit:
                break
        return self.keep(logits, kept, scores)

    def penalties(self, logits, history):
        start = self.start(history, self.get("penalty_range"))
        counts = Counter(history[max(start, self.prompt_length) :])
        repetition, logits = self.get("repetition_penalty", 1), list(logits)
        for token in set(history[start:]):
            if 0 <= token < len(logits):
                x = logits[token]
                x = x / repetition if x > 0 else x * repetition
                x -= counts[token] * self.get("frequency_penalty")
                logits[token] = x - (self.get("presence_penalty") if counts[token] else 0)
        return logits

    def dry(self, logits, history):
        if not self.get("dry_multiplier"):
            return logits
        window = history[self.start(history, self.get("dry_range")) :]

        def is_breaker(token):
            listed = token in self.breakers or token in self.get("dry_breaker_ids", [])
            return listed or not 0 <= token < len(logits)

        def ends_match(end):
            spelled = any(window[: end + 1][-len(ids) :] == ids for ids in self.sequences)
            return spelled or is_breaker(window[end])

        clear = 0
        while clear < len(window) and not ends_match(len(window) - 1 - clear):
            clear += 1
        if self.get("dry_spares_copies"):
            clear = min(clear, self.own_repeat(history, len(history) - len(window), len(logits)))
        longest = Counter()
        for at, token in enumerate(window):
            length = 0
            while length < min(at, clear) and window[at - 1 - length] == window[-1 - length]:
                length += 1
            longest[token] = max(longest[token], length)
        allowed, logits = self.get("dry_allowed_length", 2), list(logits)
        if self.get("dry_whole_words") and self.word_starts is not None:
            longest = {token: longest[token] for token in longest.keys() & self.word_starts}
        for token, length in longest.items():
            if length >= allowed and not is_breaker(token):
                growth = self.get("dry_base", 1.75) ** min(length - allowed, 256)
                logits[token] -= min(self.get("dry_multiplier") * growth, 10_000)
        return logits

    def own_repeat(self, history, start, vocab_size):
        """By how much the history's end repeats the reply more than it copies the prompt."""
        # An id outside the vocabulary equals no other, not even one of the same number.
        ids = [token if 0 <= token < vocab_size else object() for token in history]

        def extent(places, text):
            """Of the ends of `text` that also come before one of these places."""
            ends = [text[-n:] for n in range(1, min(len(text), 32) + 1)]
            found = [len(end) for end in ends for at in places if ids[start:at][-len(end) :] == end]
            return max(found, default=0) + max(found.count(32) - 1, 0)

        reply = range(max(start, self.prompt_length), len(ids))
        prompt = range(start, min(self.prompt_length, len(ids)))
        return extent(reply, ids[start:]) - extent(prompt, ids[reply.start :])

    def no_repeat_ngram(self, logits, history):
        n = self.get("no_repeat_ngram_size")
        if not n:
            return logits
        start = self.start(history, self.get("no_repeat_ngram_range"))
        if self.get("no_repeat_ngram_ignore_prompt"):
            start = max(start, self.prompt_length)
        # An id outside the vocabulary equals no other, not even one of the same number.
        window = [token if 0 <= token < len(logits) else object() for token in history[start:]]
        grams = [window[at : at + n] for at in range(len(window) - n + 1)]
        banned = {gram[-1] for gram in grams if gram[:-1] == window[len(window) - n + 1 :]}
        banned -= set(self.get("no_repeat_ngram_exempt_ids", []))
        masked = [MASKED if token in banned else x for token, x in enumerate(logits)]
        return masked if any(x > MASKED_FROM for x in masked) else logits

    def top_n_sigma(self, logits, _):
        if self.get("top_n_sigma") <= 0:
            return logits
        values = live(logits)
        mean = math.fsum(values) / len(values)
        sigma = math.sqrt(math.fsum((x - mean) ** 2 for x in values) / len(values))
        floor = max(values) - self.get("top_n_sigma") * sigma
        return self.keep(logits, sum(x >= floor for x in values))

    def temperature(self, logits, _):
        temperature = self.get("temperature", 1)
        low, high = self.get("dynatemp_low"), self.get("dynatemp_high")
        if high > low:
            if len(live(logits)) == 1:
                return logits
            spread = entropy(logits) / math.log(len(live(logits)))
            temperature = low + (high - low) * spread ** self.get("dynatemp_exponent", 1)
        if temperature == 0:
            best = max(logits)
            return [x if x == best else MASKED for x in logits]
        return logits if temperature == 1 else [x / temperature for x in logits]

    def smoothing(self, logits, _):
        f, c, best = self.get("smoothing_factor"), self.get("smoothing_curve", 1), max(logits)

        def bend(d):
            return best - f * (3 - c) / 2 * d**2 + f * (c - 1) / 2 * d**3

        return [x if x == MASKED else bend(x - best) for x in logits] if f else logits

    def top_k(self, logits, _):
        return self.keep(logits, self.get("top_k")) if self.get("top_k") > 0 else logits

    def top_p(self, logits, _):
        limit = self.get("top_p", 1)
        return self.keep_mass(logits, logits, limit) if limit < 1 else logits

    def typical(self, logits, _):
        if self.get("typical_p", 1) >= 1:
            return logits
        typical_logit = max(logits) - math.log(max(softmax(logits))) - entropy(logits)
        scores = [-abs(x - typical_logit) for x in logits]
        return self.keep_mass(logits, scores, self.get("typical_p"))

    def epsilon(self, logits, _):
        e = self.get("epsilon_cutoff") * 1e-4
        return self.keep_likely(logits, e) if e else logits

    def eta(self, logits, _):
        e = self.get("eta_cutoff") * 1e-4
        if not e:
            return logits
        return self.keep_likely(logits, min(e, math.sqrt(e) * math.exp(-entropy(logits))))

    def tfs(self, logits, _):
        if self.get("tfs", 1) >= 1:
            return logits
        p = sorted(softmax(live(logits)), reverse=True)
        bends = [abs(p[j] - 2 * p[j + 1] + p[j + 2]) for j in range(len(p) - 2)]
        total, so_far, kept = math.fsum(bends), 0, 1
        if total == 0:
            return logits
        for bend in bends:
            so_far += bend / total
            kept += so_far <= self.get("tfs")
        return self.keep(logits, kept)

    def top_a(self, logits, _):
        a = self.get("top_a")
        return self.keep_likely(logits, a * max(softmax(logits)) ** 2) if a else logits

    def min_p(self, logits, _):
        share = self.get("min_p")
        return self.keep_likely(logits, share * max(softmax(logits))) if share else logits

    def xtc(self, logits, _):
        if not (self.get("xtc_probability") and self.xtc_fires):
            return logits
        pairs, threshold = zip(logits, softmax(logits), strict=True), self.get("xtc_threshold", 0.1)
        least = min((x for x, p in pairs if x != MASKED and p >= threshold), default=math.inf)
        gone = {token for token, x in enumerate(logits) if x > least}
        if gone & self.protected or len(live(logits)) - len(gone) < self.get("min_keep"):
            return logits
        return [MASKED if token in gone else x for token, x in enumerate(logits)]

    def adaptive_p(self, logits, history):
        target, decay = self.get("adaptive_target"), self.get("adaptive_decay", 0.9)
        if target <= 0:
            return logits
        if self.state is None:
            self.state = target
        else:
            self.state = decay * self.state + (1 - decay) * self.earlier_p[history[-1]]
        aim = min(max(2 * target - self.state, 0), 1)
        self.earlier_p = softmax(logits)
        distances = [abs(p - aim) / 0.3 for p in self.earlier_p]
        pairs = zip(logits, distances, strict=True)
        return [x if x == MASKED else 5 - 10 * d**2 / (1 + d) for x, d in pairs]

    def mirostat(self, logits, history):
        tau, eta = self.get("mirostat_tau", 5), self.get("mirostat_eta", 0.1)
        if self.get("mirostat_mode") != 2:
            return logits
        if self.state is None:
            self.state = 2 * tau
        else:
            self.state -= eta * (-math.log2(self.earlier_p[history[-1]]) - tau)
        logits = self.keep_likely(logits, 2**-self.state)
        self.earlier_p = softmax(logits)
        return logits
