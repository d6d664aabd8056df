"""What `dry_whole_words` and `dry_spares_copies` do to copying and to loop breaking."""

import argparse
from collections import Counter

from tests.support.environment import MODEL

# isort: split
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from samplerkit import Chain, Settings, apply
from samplerkit.explain.repeats import repeated
from samplerkit.text.vocabulary import Vocabulary
from tests.support.tokenizers import SENTENCEPIECE, TEKKEN, mistral

DRY = {"dry_multiplier": 0.8}
CHAT = {name: value for name, value in Settings.load("chat") if name.startswith("dry_")}
COLUMNS = {
    "No DRY": {},
    "DRY": DRY,
    "Whole words": DRY | {"dry_whole_words": True},
    "Allowed 3": CHAT | {"dry_spares_copies": False},
    "`chat`": CHAT,
}
HEADER = f"| | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}"
CLASS = """
class Point:
    def __init__(self, x, y, z):
        self.x = x
        self.y = y
        self.z = z

    def move(self, x, y, z):
        self.x = self.x + x
        self.y = self.y + y
        self.z = self.z + z"""
EQUAL_LINES = """
def square(turtle):
    turtle.forward(side * scale + margin)
    turtle.left(90)
    turtle.forward(side * scale + margin)
    turtle.left(90)
    turtle.forward(side * scale + margin)
    turtle.penup()"""
BRANCHES = """
def load(path):
    if path is None or not os.path.exists(path):
        raise ValueError("the file is missing")
    with open(path) as file:
        text = file.read()
    if text is None or not text.strip():
        raise ValueError("the file is empty")
    return text"""
QUERY = """
SELECT name, count(id) AS total FROM orders WHERE year = 2023 GROUP BY name
UNION ALL
SELECT name, count(id) AS total FROM orders WHERE year = 2024 GROUP BY name"""
COPIES = {
    "URLs, paths, identifiers, numbers": [
        ("URL", "https://example.org/docs/guide/install.html"),
        ("URL", "https://shop.example.com/cart?item=8841&size=large"),
        ("URL", "https://example.net/blog/2024/03/tuning-samplers"),
        ("path", "/usr/local/lib/python3.11/site-packages/numpy"),
        ("path", "src/components/settings/AccountPanel.tsx"),
        ("path", "/var/log/nginx/access.log.2.gz"),
        ("identifier", "get_user_account_balance_in_cents"),
        ("identifier", "AbstractConnectionPoolFactoryBean"),
        ("identifier", "3f9a1c7e-52b4-4d08-9e6f-0a7b21c4d985"),
        ("number", "4096817253904471"),
        ("number", "3.14159265358979"),
        ("address", "marguerite.okonkwo@example.org"),
    ],
    "Names": [
        ("name", "Xanthippe Quarrelsworth"),
        ("name", "Bartholomew Featherstonehaugh"),
        ("name", "Oluwaseun Adebayo-Whitcombe"),
        ("name", "Przemyslaw Wojciechowski"),
    ],
    "English sentences": [
        ("sentence", "The old ferry leaves the north pier every morning at a quarter past six"),
        ("sentence", "Turn the valve twice to the left and wait until the green lamp goes out"),
        ("sentence", "Nobody in the village could remember who had planted the walnut tree"),
    ],
    "Lines of code": [
        ("code", "for name in sorted(names): print(name, len(name), file=sys.stderr)"),
        ("code", "total = sum(item.price * item.count for item in cart if item.count > 0)"),
        ("code", "const ids = users.filter(user => user.active).map(user => user.id);"),
        ("code", "if left is not None and right is not None and left < right: return left"),
    ],
    "Code of several lines": [("code", text) for text in (CLASS, EQUAL_LINES, BRANCHES, QUERY)],
    "Chinese sentences": [
        ("sentence", "今天天气很好我们去公园散步"),
        ("sentence", "图书馆每天早上八点开门"),
        ("sentence", "请在下班之前把窗户关好"),
    ],
    "Chinese names": [("name", "欧阳文山"), ("name", "司马青衫"), ("name", "诸葛明华")],
}
LOOPS = {
    "English loops": [
        " I like trains.",
        " The door opened and she walked in.",
        " Wait, let me check that again.",
        " very",
        " He nodded. She smiled.",
        " and so on and so forth,",
    ],
    "Chinese loops": ["我喜欢火车。", "他打开门走了进去。", "让我再想一想。", "哈"],
    "Loops without spaces": ["0,", "ha", "../"],
}
# The question holds these loops' sentence once, so that their first round is a copy.
COPIED_LOOPS = "Loops of a sentence from the prompt"
LOOPS[COPIED_LOOPS] = [
    unit
    for _, sentence in COPIES["English sentences"]
    for unit in (f" {sentence}.", f"{sentence}.\n")
]
ROUNDS, LOOP_TOKENS = 4, 80
# How far the scripted model puts the next token of its text above all others.
LEAD = 10


class Model:
    """Answers one prompt greedily, once for each column."""

    def __init__(self, name):
        self.reads_apart = AutoConfig.from_pretrained(name).is_encoder_decoder
        kind = AutoModelForSeq2SeqLM if self.reads_apart else AutoModelForCausalLM
        self.model = kind.from_pretrained(name, dtype=torch.float32)
        self.tokenizer = AutoTokenizer.from_pretrained(name)

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def can_spell(self, text):
        return self.tokenizer.decode(self.encode(text)).strip() == text.strip()

    def replies(self, question, begun, length):
        """The tokens that follow `begun` in the reply. DRY reads the question too."""
        if self.reads_apart:
            asked = self.tokenizer.encode(question)
            start = [self.model.config.decoder_start_token_id, *self.encode(begun)]
            prompt_length = len(asked) + 1
            unseen, inputs = asked, {"input_ids": asked, "decoder_input_ids": start}
        else:
            chat = [{"role": "user", "content": question}]
            text = self.tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, tokenize=False
            )
            start, prompt_length = self.encode(text + begun), len(self.encode(text))
            unseen, inputs = [], {"input_ids": start}
        chains = [Chain(settings, self.tokenizer, prompt_length) for settings in COLUMNS.values()]

        def process(ids, logits):
            return apply(logits, [unseen + row for row in ids.tolist()], chains)

        inputs = {name: torch.tensor([ids] * len(chains)) for name, ids in inputs.items()}
        rows = self.model.generate(
            **inputs,
            attention_mask=torch.ones_like(inputs["input_ids"]),
            do_sample=False,
            max_new_tokens=length,
            logits_processor=[process],
            # A loop that the model would end by itself shows nothing.
            min_new_tokens=length if begun else 0,
        )
        return rows[:, len(start) :].tolist()


def print_row(label, cells):
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def with_a_model(name, show):
    model = Model(name)
    print(f"\n{name}\n\n{HEADER}")
    for label, cases in COPIES.items():
        cases, exact = [case for case in cases if model.can_spell(case[1])], Counter()
        for kind, text in cases:
            length = len(model.encode(text)) + 16
            replies = model.replies(f"Repeat this {kind} exactly: {text}", "", length)
            for column, reply in zip(COLUMNS, model.tokenizer.batch_decode(replies), strict=True):
                exact[column] += text.strip() in reply
                show(column, reply)
        if cases:
            print_row(f"{label}: exact, of {len(cases)}", [str(exact[it]) for it in COLUMNS])
    for label, units in LOOPS.items():
        units, left, copied = [*filter(model.can_spell, units)], Counter(), Counter()
        for unit in units:
            begun = unit * max(ROUNDS, 24 // len(unit))
            about = f" Begin with: {unit.strip()}" if label == COPIED_LOOPS else ""
            replies = model.replies(f"Write a long story.{about}", begun, LOOP_TOKENS)
            for column, tokens in zip(COLUMNS, replies, strict=True):
                # By repeats of any text, since a model may go on in a slightly different loop.
                count = sum(repeated(model.encode(begun), tokens))
                left[column] += 2 * count < LOOP_TOKENS
                copied[column] += count
                show(column, model.tokenizer.decode(tokens))
        if total := LOOP_TOKENS * len(units):
            cells = [f"{left[it]} ({copied[it] / total:.0%})" for it in COLUMNS]
            print_row(f"{label}: left (tokens in repeats), of {len(units)}", cells)


def follows_for(vocabulary, settings, prompt, text):
    """How many tokens of `text` the scripted model writes before DRY outweighs its lead."""
    chain, zeros = Chain(settings, vocabulary, len(prompt)), torch.zeros(1, len(vocabulary.texts))
    for count, token in enumerate(text):
        if apply(zeros, [prompt + text[:count]], [chain])[0, token] < -LEAD:
            return count
    return len(text)


def with_a_script(name, vocabulary):
    print(f"\nA script on {name}\n\n{HEADER}")
    encode = vocabulary.encode_mid_line
    for label, cases in COPIES.items():
        texts = [encode(" " + text) for _, text in cases]
        exact = [
            sum(
                follows_for(vocabulary, it, text + encode("\n"), text) == len(text)
                for text in texts
            )
            for it in COLUMNS.values()
        ]
        print_row(f"{label}: exact, of {len(texts)}", map(str, exact))
    for label, units in LOOPS.items():
        loops, cells = [encode(unit * 400)[:LOOP_TOKENS] for unit in units], []
        prompts = [encode(f"{unit}\n") if label == COPIED_LOOPS else [] for unit in units]
        for settings in COLUMNS.values():
            counts = [
                follows_for(vocabulary, settings, *pair)
                for pair in zip(prompts, loops, strict=True)
            ]
            left = [count for count, loop in zip(counts, loops, strict=True) if count < len(loop)]
            cells.append(f"{len(left)} ({sum(left) / len(left):.1f})" if left else "0")
        print_row(f"{label}: left (mean tokens until then), of {len(loops)}", cells)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.whole_words", description=__doc__)
    parser.add_argument("models", nargs="*", default=[MODEL, "google/flan-t5-base"])
    parser.add_argument("--show", action="store_true", help="print every reply")
    options = parser.parse_args()
    with_a_script("Mistral's SentencePiece", Vocabulary.of(mistral(SENTENCEPIECE)))
    with_a_script("Mistral's Tekken", Vocabulary.of(mistral(TEKKEN)))
    for name in options.models:
        with_a_model(name, lambda column, reply: options.show and print(f"{column}: {reply!r}"))


if __name__ == "__main__":
    main()
