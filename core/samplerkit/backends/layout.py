"""How a batch's settings, histories and state are laid out on a device.

A request's *record* is a row of int32 words, with floats stored by their bits:

    COMMON      what every step may read
    EMBEDDED    where the set of positions that came as embeddings starts among the tables
    SEQUENCE    the start of each active step's block, in running order, then -1
    blocks      one per registered step: STAGE, BRANCH, TABLE, then its PARAMETERS

Its *place* is a row of int64: its history's START among the tokens, the start of its COPY in the
cache and that copy's CAPACITY, and where its MEMORY starts.

The *memory* of a stateful step is int32 words too:

    STATES      the last RING states, by position
    POSITIONS   the position of each
    DRAWN_AT    the position of the latest draw
    PENDING     the drawn token's log-probability, if LOG_P does not have it
    LOG_P       each token's log-probability; then, for each, the position at which that held
"""

from collections.abc import Mapping
from typing import TypeAlias

COMMON = ("min_keep", "ignore_prompt", "prompt_length", "key_low", "key_high")
EMBEDDED = len(COMMON)
SEQUENCE = EMBEDDED + 1
# That set's name among a chain's tables, which no step can have.
EMBEDDED_TABLE = "embedded positions"

# STAGE: when the step runs, or -1 if it is off. BRANCH: its code in the fused kernels.
# TABLE: where its table starts among the batch's tables.
STAGE, BRANCH, TABLE, PARAMETERS = range(4)

START, COPY, CAPACITY, MEMORY, PLACE_WIDTH = range(5)

# Preemption can discard the tokens of the steps that are in flight.
RING = 8
STATES, POSITIONS, DRAWN_AT, PENDING, LOG_P = 0, RING, 2 * RING, 2 * RING + 1, 2 * RING + 2
# Memory that holds nothing is filled with this: as a position it is none, and as a float NaN.
BLANK = -2

# The index and type of each word that one step may read, by name.
Columns: TypeAlias = Mapping[str, tuple[int, type]]
