"""How a batch's settings, histories and state are laid out on a device.

A request's *record* is a row of int32 words, with floats stored by their bits:

    COMMON      what every step may read
    OWN_TABLES  where each of the request's own tables starts among all tables, or 0 without it
    COUNTS      how many records the request has, and the lengths of two of those tables
    SEQUENCE    the start of each active step's block, in running order, then -1
    blocks      one per registered step: STAGE, BRANCH, TABLE, then its PARAMETERS

A request whose settings differ by part has a record for each part, in the order of `Part`.

Its *place* is a row of int64: its history's START among the tokens, the start of its COPY in the
cache and that copy's CAPACITY, and where its MEMORY starts. Only the device writes PARTS_READ: one
more than the tokens that were read for their part, and in the low half the state after them.

The *memory* of a stateful step is int32 words too:

    STATES      the last RING states, by position
    POSITIONS   the position of each
    DRAWN_AT    the position of the latest draw
    PENDING     the drawn token's log-probability, if LOG_P does not have it
    DRAWN       in memory that was saved and loaded, the token that PENDING is for, or -1
    NEWEST      for each state, the newest token at its position
    LOG_P       each token's log-probability; then, for each, the position at which that held
"""

from collections.abc import Mapping
from typing import TypeAlias

COMMON = ("min_keep", "ignore_prompt", "prompt_length", "key_low", "key_high")
# The set of positions that came as embeddings, the table of `reply/parts.py`, the end ids of
# `ensure_answer`, and a chain's `retry`. No step can have these names.
EMBEDDED_TABLE, PARTS_TABLE, ENDS_TABLE, RETRY_TABLE = OWN_TABLES = (
    "embedded positions",
    "reply parts",
    "answer ends",
    "retry bans",
)
EMBEDDED, PARTS, ENDS, RETRY = range(len(COMMON), len(COMMON) + len(OWN_TABLES))
RECORD_COUNT, ENDS_LENGTH, RETRY_LENGTH, SEQUENCE = range(RETRY + 1, RETRY + 5)

# STAGE: when the step runs, or -1 if it is off. BRANCH: its code in the fused kernels.
# TABLE: where its table starts among the batch's tables.
STAGE, BRANCH, TABLE, PARAMETERS = range(4)

# The stage of what happens to a row before its steps. No step has it.
BEFORE_STEPS = -2

START, COPY, CAPACITY, MEMORY, PARTS_READ, PLACE_WIDTH = range(6)

# The most tokens that can be taken back with their states.
RING = 1024
STATES, POSITIONS = 0, RING
DRAWN_AT, PENDING, DRAWN, NEWEST = range(2 * RING, 2 * RING + 4)
LOG_P = NEWEST + RING
# Memory that holds nothing is filled with this: as a position it is none, and as a float NaN.
BLANK = -2

# The index and type of each word that one step may read, by name.
Columns: TypeAlias = Mapping[str, tuple[int, type]]
