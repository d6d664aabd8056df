"""Prompts for which a small model is apt to write at length."""

import itertools
import random

TASKS = {
    "Write a long story about {}.": [
        "a lighthouse keeper who is afraid of the sea", "two rival bakers",
        "a robot that learns to garden", "a detective on a night train", "a lost sled dog",
        "a girl who maps caves", "the last day of a village school",
    ],
    "Write a dialogue between {}.": [
        "a landlord and a tenant about a broken boiler", "a cat and a vacuum cleaner",
        "two astronauts who disagree about going home", "a customer and a bank's chatbot",
        "a teacher and a pupil who will not give up",
    ],
    "Write the full lyrics of a song about {}.": [
        "rain on a tin roof", "leaving home", "a rusty truck", "working the night shift",
    ],
    "Write a long poem about {}.": [
        "winter", "an old bridge", "the number zero", "migrating geese",
    ],
    "List as many {} as you can.": [
        "rivers of Europe", "words that rhyme with light", "names for a coffee shop",
        "Linux commands", "kinds of cheese", "uses for a brick", "birds of prey", "jazz musicians",
    ],
    "Think step by step, and check your work. {}": [
        "How many primes are there below 200?", "What is 4817 times 2963?",
        "Find all integers x and y with x^2 - y^2 = 45.", "Prove that the root of 7 is irrational.",
        "A tank fills in 6 hours and drains in 9. How long does it take with both pipes open?",
        "In how many ways can 8 rooks stand on a chessboard so that none attacks another?",
        "Ann is twice as old as Bob was when Ann was as old as Bob is now. Ann is 24. Bob is?",
        "How do you measure 4 litres with a 3-litre jug and a 5-litre jug?",
        "What is the integral of x^3 sin(x)?", "What is the remainder of 7^100 divided by 13?",
    ],
    "Write complete code for {}.": [
        "a chess move validator in Python", "a red-black tree in C", "a snake game in JavaScript",
        "a landing page in HTML and CSS", "a library's database schema in SQL",
        "a backup script in Bash", "a JSON parser in Rust", "unit tests of a date parser in Java",
        "a Makefile for a C++ project", "a regular expression that matches any email address",
    ],
    "Give me {}, with no other text.": [
        "a JSON array of invented customers with addresses", "a Kubernetes manifest for a web shop",
        "a Markdown table of the chemical elements", "a CSV file of a week's train departures",
        "an SVG drawing of a house", "a LaTeX table of irregular verbs", "ASCII art of a castle",
        "an OpenAPI document for a to-do service",
    ],
    "Explain in great detail {}.": [
        "how the Ottoman Empire was governed", "the rules of cricket", "how a compiler works",
        "the family tree of the Greek gods", "the differences between Danish and Norwegian",
    ],
    "{}": [
        "Écris une longue lettre à un ami pour raconter tes vacances.",
        "Erkläre ausführlich, wie man Brot backt.", "Escribe un cuento sobre un pescador.",
        "Racconta la storia di Venezia.", "请介绍一下长城的历史。",
        "Расскажи о погоде в Сибири.",  # noqa: RUF001
        "Draft the terms and conditions of a bicycle rental.", "Plan three weeks in Japan by day.",
        "Write down the moves of a whole chess game.", "Write a quiz on geography with answers.",
        "You are an agent with the tools ls, cat and grep. Find why the build fails. "
        "Write Thought, Action and Observation lines until you are done.",
    ],
}  # fmt: skip
TEMPERATURES = (0.0, 0.2, 0.4, 0.3)


def requests():
    """Each prompt at each temperature, greedy first."""
    prompts = [task.format(subject) for task, subjects in TASKS.items() for subject in subjects]
    random.Random(0).shuffle(prompts)
    for seed, (temperature, prompt) in enumerate(itertools.product(TEMPERATURES, prompts)):
        yield {"prompt": prompt, "temperature": temperature, "seed": seed}
