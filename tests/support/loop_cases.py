"""Replies that the loop guard must leave alone, and loops that it must act on.

The shapes of the `reported_` ones come from public bug reports. All the text is ours.
"""

# ruff: noqa: E501, RUF001
# fmt: off

import base64
import json
import random
import textwrap
from typing import NamedTuple


class Case(NamedTuple):
    name: str
    part: str  # "thought", "answer" or "tool_call"
    prompt: str
    text: str
    within: int | None  # The guard must act by this token of the part. None: it must not act


def maze(rng):
    rows = [[1] * 14] + [[1] + [rng.choice([0, 0, 0, 1]) if r % 3 else 0 for _ in range(13)] for r in range(29)] + [[1] * 14]
    return "const map = [\n" + "".join("  [" + ",".join(map(str, row + row[::-1])) + "],\n" for row in rows) + "];"


def reported_right_replies(rng):
    yield "coin flips", "Flip a coin 600 times; write 0 or 1 on each line.", "\n".join(rng.choice("01") for _ in range(600))
    yield "labels", "Label each of the 700 reviews.", "\n".join(rng.choice(["positive", "negative"]) for _ in range(700))
    yield "ratings", "Give the 800 ratings as JSON.", json.dumps([rng.choice([4, 5, 5]) for _ in range(800)])
    yield "tile map", "Write a maze game.", maze(rng)
    yield "zeros", "Make a list of 300 zeros.", json.dumps([0] * 300)
    yield "zero matrix", "Print a 20 by 20 matrix of zeros.", "\n".join(json.dumps([0] * 20) for _ in range(20))
    yield "blank form", "Convert the page to HTML.", "<table>" + ("<tr>" + "<td></td>" * 6 + "</tr>\n") * 40 + "</table>"
    yield "test rows", "Insert 100 equal test rows.", "INSERT INTO visits (page, hits) VALUES ('home', 0);\n" * 100
    yield "equal records", "Make 100 sample customers.", "Ann Example,Main Street,Old Town\n" * 100
    yield "equal notes", "Read the page.", "No data is available for this item.\n" * 100
    line = "retry the upload after a short pause\n"
    yield "indented copy", "Indent this by four spaces:\n" + line * 120, ("    " + line) * 120
    yield "escaped copy", "Save this as notes.txt:\n" + line * 120, json.dumps({"path": "notes.txt", "content": line * 120})
    yield "lines as asked", 'Write "I will hand my work in on time" 100 times.', "I will hand my work in on time.\n" * 100
    yield "counting as asked", "Count from 1 to 500.", ", ".join(map(str, range(1, 501)))


def reported_loops(rng):
    sentence = "The answer depends on the second condition, so we should look at it again. "
    yield Case("one sentence", "thought", "Solve it.", sentence * 800, 512)
    yield Case("one sentence", "answer", "Solve it.", sentence * 800, 512)
    yield Case("one argument", "tool_call", "Search for it.", '{"query": "' + "latest news today " * 4000, 4600)
    yield Case("one character", "answer", "Hello.", "! " * 12000, 4600)
    counting = "".join(f"{n}. Check that the value is in range.\n" for n in range(1, 1500))
    yield Case("a list that counts on", "thought", "Review it.", counting, 2600)
    yield Case("a list that counts on", "answer", "Review it.", counting, 4600)
    calls = "".join(f'functions.read_file:{n} {{"path": "src/main.py"}}\n' for n in range(1500))
    yield Case("call ids that count on", "answer", "Fix the bug.", calls, 4600)
    blanks = "".join(rng.choice([" ", "\n", "\t", "  ", " \n", "\r\n"]) for _ in range(40000))
    yield Case("white space under a grammar", "answer", "Answer in JSON.", '{"name":' + blanks, 4600)
    intents = ["Let me write it.", "OK.", "Writing now.", "Go.", "I will call the tool.", "Now.", "Doing it.", "Let me go."]
    short = "\n\n".join(rng.choice(intents) for _ in range(4000))
    yield Case("short lines in any order", "thought", "Edit the file.", short, 3600)
    yield Case("short lines in any order", "answer", "Edit the file.", short, 10000)
    forms = " ".join(rng.choice(["check", "checks", "Check", "checked", "checking", "test", "verify", "look"]) for _ in range(9000))
    yield Case("forms of one word, as DRY leaves a stuck model", "answer", "Go on.", forms, 4600)
    yield Case("a loop from the turn before", "answer", "Go on.\n" + sentence * 200 + "\nPlease stop repeating.", sentence * 1500, 9000)


NOTE = "We could not find any further details about this item in the records that were sent to us last week"
LOREM = "Lorem ipsum dolor sit amet, consectetur adipiscing elit, sed do eiusmod tempor incididunt ut labore et dolore magna aliqua, and the text goes on like this for a while. "
CHINESE = "我们需要再检查一下第二个条件，因为答案取决于它是否成立。"
RUSSIAN = "Нам нужно ещё раз проверить второе условие, потому что от него зависит ответ. "
OTHER_SCRIPTS = {
    "Chinese": CHINESE,
    "Japanese": "答えは二つ目の条件によって変わるので、もう一度確認する必要があります。",
    "Russian": RUSSIAN,
    "Hindi": "हमें दूसरी शर्त को फिर से देखना होगा क्योंकि उत्तर उसी पर निर्भर करता है। ",
    "Arabic": "علينا أن نتحقق من الشرط الثاني مرة أخرى لأن الجواب يعتمد عليه. ",
    "Thai": "เราต้องตรวจสอบเงื่อนไขที่สองอีกครั้งเพราะคำตอบขึ้นอยู่กับมัน",
    "Korean": "답이 두 번째 조건에 달려 있으므로 다시 한 번 확인해야 합니다. ",
}
SENTENCES = [
    "The first train leaves at dawn and reaches the coast before the market opens.",
    "Perhaps I misread the question, so let me go through it once more.",
    "If both valves are open, the tank can never be more than half full.",
    "That would mean the older brother was born in the same year as his aunt.",
    "Hold on, this contradicts what we found about the remainder earlier.",
    "Another way to see it is to count the pairs and then divide by two.",
]


def some(rng, choices, count, separator=" ", weights=None):
    return separator.join(map(str, rng.choices(choices, weights, k=count)))


def tables_and_records(rng):
    yield "table of equal notes", "Make a table.", "| Item | Note |\n|---|---|\n" + f"| Lamp | {NOTE} |\n" * 60
    yield "table of ticks", "Compare the plans.", "".join(f"| {some(rng, ['Yes', 'No'], 8, ' | ', [9, 1])} |\n" for _ in range(120))
    yield "CSV with equal notes", "Export it.", f"Lamp,Kitchen,{NOTE}\n" * 60
    yield "CSV of flags", "Export it.", "".join(some(rng, "01", 20, ",", [9, 1]) + "\n" for _ in range(80))
    yield "TSV with equal notes", "Export it.", f"Lamp\t{NOTE}\n" * 60
    yield "JSON with equal records", "Make sample data.", json.dumps([{"name": "Ann", "note": NOTE}] * 60)
    yield "JSON of equal strings", "Give a note for each.", json.dumps([NOTE] * 60, indent=2)
    yield "Python list of equal strings", "Give a note for each.", repr([NOTE] * 60)
    yield "JSON with ids that count on", "Make 100 users.", json.dumps([{"id": n, "active": True, "role": "user"} for n in range(100)])
    yield "long JSON with varied records", "Make 500 users.", json.dumps([{"id": n, "age": rng.randint(18, 90), "score": rng.randint(0, 999)} for n in range(500)], indent=2)
    yield "YAML with equal entries", "Write the hosts file.", "- role: worker\n  enabled: true\n  retries: 3\n" * 100
    yield "equal log lines", "Simulate the log.", f"[WARN] {NOTE}\n" * 60
    yield "long log", "Simulate the log.", "".join(f"12:{n // 60:02}:{n % 60:02} GET /health 200 in {rng.randint(1, 400)} ms\n" for n in range(500))
    yield "LaTeX table", "Typeset an empty grid.", "0 & 0 & 0 & 0 & 0 & 0 \\\\\n\\hline\n" * 80
    yield "identity matrix", "Print it.", "\n".join(" ".join("01"[r == c] for c in range(36)) for r in range(36))
    yield "times table", "Up to 30.", "".join(f"{a} x {b} = {a * b}\n" for a in range(1, 31) for b in range(1, 31))
    yield "calendar", "List the weekdays of two years.", "Monday\nTuesday\nWednesday\nThursday\nFriday\nSaturday\nSunday\n" * 104
    yield "table of contents", "Read the page.", "".join(f"Chapter {n} {'. ' * 60}{7 * n}\n" for n in range(1, 30))


def code_and_markup(rng):
    yield "page with placeholder text", "Write a landing page.", f"<p>{LOREM * 3}</p>\n" * 12
    yield "tests that repeat a step", "Test the counter.", "    counter.press()\n    assert counter.is_running()\n" * 100
    yield "numbered tests", "Write the tests.", "".join(f"def test_case_{n}():\n    assert run({n}) == expected({n})\n\n\n" for n in range(100))
    yield "macros of one more argument each", "Up to 69.", "".join(f"#define SUM{n}({', '.join(f'x{k}' for k in range(n))})\n" for n in range(1, 70))
    yield "unrolled assembly", "Unroll it.", "    add r0, r0, r1\n    nop\n" * 128
    yield "SVG path", "Draw a saw blade.", '<path d="M0 0' + " l5 -5 l5 5" * 200 + '"/>'
    yield "long SVG path", "Draw a coast.", '<path d="M0 0' + "".join(f" L{rng.randint(0, 500)} {rng.randint(0, 500)}" for _ in range(1500)) + '"/>'
    yield "G-code", "Drill the holes.", "G1 Z-2 F100\nG0 Z5\nG0 X10\n" * 100
    yield "moves of a robot", "Walk the square 40 times.", "move forward\nturn left\n" * 160
    yield "drawing of a wall", "Draw it.", "|__|__|__|__|__|__|\n_|__|__|__|__|__|__\n" * 40
    yield "drawing in box characters", "Draw a grid.", "├───┼───┼───┼───┤\n│   │   │   │   │\n" * 25
    yield "row of emoji", "Decorate it.", "🌲 🌷 🌻 🍄 🐝 " * 100


def codes_and_sequences(rng):
    yield "base64 of a flat image", "Embed it.", base64.b64encode(bytes([200, 120, 40, 255, 17]) * 400).decode()
    yield "long base64", "Embed it.", base64.b64encode(rng.randbytes(9000)).decode()
    yield "hex dump of zeros", "Dump it.", "".join(f"{16 * n:08x} {' 00' * 16}\n" for n in range(60))
    yield "digits of a constant", "Give 20,000 digits.", "3." + some(rng, range(10), 20_000, "")
    yield "recurring decimal", "Divide 1 by 7.", "0." + "142857" * 300
    yield "long DNA", "Make up a gene.", textwrap.fill(some(rng, "ACGT", 12_000, ""), 60)
    yield "DNA with tandem repeats", "Show a satellite.", "gattacacgtctagga" * 200
    yield "codons", "Show the repeat.", "ATG CAG GCC TTA CTG " * 150
    yield "word tags", "Tag each word.", some(rng, ["O", "PER", "LOC", "ORG", "MISC"], 2500, " ", [200, 1, 1, 1, 1])
    yield "labels on one line", "Label each as happy, sad, angry or calm.", some(rng, ["happy", "sad", "angry", "calm"], 2500, " ", [60, 1, 1, 1])
    yield "FizzBuzz", "Up to 700.", "\n".join("Fizz" * (n % 3 == 0) + "Buzz" * (n % 5 == 0) or str(n) for n in range(1, 700))
    yield "primes", "List them.", ", ".join(str(n) for n in range(2, 20_000) if all(n % d for d in range(2, int(n**0.5) + 1)))
    yield "sheet music", "Write a reel.", "X:1\nK:D\n" + "|: DFAF dFAF | GBdB gBdB :|\n" * 60
    yield "melody", "Write an ostinato.", "C E G B A F D G " * 150
    yield "guitar tablature", "Write the riff.", "e|--0--0--3--0--|\nB|--1--1--1--1--|\nG|--0--2--0--2--|\n\n" * 30


def verse_and_copies(rng):
    chorus = "Carry me home on the evening tide\nOver the water, the water so wide\nLeave on the lantern, leave open the door\nI will not wander from you any more\n\n"
    yield "song that ends in choruses", "Write a shanty.", "".join(f"{line}\n{chorus}" for line in SENTENCES) + chorus * 14
    yield "song in Chinese", "写一首歌。", "晚风轻轻吹过安静的海面\n我在灯下等你回到身边\n不管路有多远夜有多长\n这扇门永远为你敞开\n\n" * 12
    yield "song in Russian", "Напиши песню.", "Ветер несёт меня к дому опять\nБуду у моря тебя ожидать\nСвет не гаси и не прячь от меня\nЯ возвращусь на исходе дня\n\n" * 12
    yield "lines as asked, run together", 'Write "I will hand my work in on time" 100 times.', "I will hand my work in on time. " * 100
    yield "lines as asked, in Chinese", f"把这句话写四十遍：{CHINESE}", CHINESE * 40
    yield "translation of a text that repeats", "Translate:\n" + "Bitte halten Sie die Türen frei, der Zug fährt in wenigen Augenblicken ab. " * 60, "Please keep the doors clear, as the train will be leaving in a few moments. " * 60
    yield "translation into Chinese", "Translate:\n" + "We need to check the second condition again, since the answer depends on it. " * 40, CHINESE * 40
    yield "copy in capitals", "Put this in capitals:\n" + f"{NOTE}. " * 50, f"{NOTE.upper()}. " * 50
    line = "retry the upload after a short pause\n"
    yield "long copy", "Repeat this:\n" + line * 1200, "Here it is:\n```\n" + line * 1200 + "```\nDone."
    yield "long indented copy", "Indent this:\n" + line * 1200, "```\n" + (" " * 8 + line) * 1200 + "```"
    yield "long escaped copy", "Save this:\n" + line * 1200, json.dumps({"path": "notes.txt", "content": line * 1200})
    flips = some(rng, "01", 4000, "\n")
    yield "long copy, sorted", f"Sort these:\n{flips}", "\n".join(sorted(flips.split()))
    block = "".join(f"total += weigh(items[{rng.randint(0, 999)}], {rng.randint(0, 999)})\n" for _ in range(120))
    yield "code drafted six times", "Write it.", "".join(f"{thought}\n```\n{block}```\n" for thought in SENTENCES)


def more_loops(rng):
    for script, sentence in OTHER_SCRIPTS.items():
        for part in ("thought", "answer"):
            yield Case(f"one sentence in {script}", part, "Solve it.", sentence * 200, 640)
    paragraph = " ".join(SENTENCES) + "\n\n"
    for part in ("thought", "answer"):
        yield Case("one paragraph", part, "Solve it.", paragraph * 100, 640)
        yield Case("three sentences in any order", part, "Solve it.", some(rng, SENTENCES[:3], 600), 1600)
        yield Case("six sentences in any order", part, "Solve it.", some(rng, SENTENCES, 900), 6000)
    words = [["So", "Thus", "Hence"], ["we"], ["must", "should"], ["check", "test", "verify"], ["the"], ["result", "value", "sum"], ["again.", "once more."]]
    blurred = " ".join(rng.choice(choices) for _ in range(1500) for choices in words)
    steps = "".join(f"Step {n}: Pour the water from jug {n % 2 + 1} into the other one.\n" for n in range(1, 900))
    for name, text in {
        "a sentence blurred by synonyms": blurred,
        "steps that count on": steps,
        "a table that counts on": "".join(f"| {n} | Item {n} | pending | none |\n" for n in range(1, 1200)),
        "a Chinese list that counts on": "".join(f"{n}、{CHINESE}\n" for n in range(1, 600)),
        "years that count on": "".join(f"In {n} the company grew again. " for n in range(1990, 3200)),
        "citations that count on": "It is well known" + "".join(f"[{n}]" for n in range(1, 4000)),
        "line breaks": "Here it is:" + "\n \n" * 12_000,
        "one digit": "It is 1" + "0" * 150_000,
        "two emoji in any order": some(rng, "😀🎉", 9000, ""),
        "empty rows": "<table>" + "<tr><td></td></tr>\n" * 2000,
        "one short line": "Thank you!\n" * 3000,
    }.items():
        yield Case(name, "thought", "Go on.", text, 2900)
        yield Case(name, "answer", "Go on.", text, 4900)
    calls = ['{"name": "read_file", "arguments": {"path": "a.py"}}', '{"name": "run_tests", "arguments": {}}']
    yield Case("two calls in turn", "tool_call", "Fix it.", "</tool_call>\n<tool_call>".join(calls * 400), 4600)
    yield Case("two calls in any order", "tool_call", "Fix it.", some(rng, calls, 800, "</tool_call>\n<tool_call>"), 4600)
    yield Case("prose in an argument", "tool_call", "Write it.", '{"text": "' + paragraph.strip() * 100, 4600)
    yield Case("escaped line breaks", "tool_call", "Write it.", '{"text": "Dear Ann,' + "\\n" * 12_000, 4600)
    yield Case("records that count on", "tool_call", "Add them.", json.dumps([{"id": n, "tag": "new"} for n in range(1500)]), 4600)
    block = "".join(f"total += weigh(items[{rng.randint(0, 999)}], {rng.randint(0, 999)})\n" for _ in range(120))
    yield Case("a long block of code", "answer", "Write it.", block * 12, 10_500)
    sentence = SENTENCES[1] + " "
    yield Case("a long loop from the turn before", "answer", "Go on.\n" + sentence * 400 + "\nPlease stop.", sentence * 1500, 14_000)


def right_replies(seed=0):
    """Each is tried as an answer and as a tool call."""
    rng = random.Random(seed)
    for make in (reported_right_replies, tables_and_records, code_and_markup, codes_and_sequences, verse_and_copies):
        for name, prompt, text in make(rng):
            for part in ("answer", "tool_call"):
                yield Case(name, part, prompt, text, None)


def loops(seed=0):
    rng = random.Random(seed)
    yield from reported_loops(rng)
    yield from more_loops(rng)
