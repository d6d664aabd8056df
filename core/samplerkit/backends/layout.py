"""How a batch's settings and rows are laid out on a device.

A request's *record* is a row of int32 words, with floats stored by their bits:

    COMMON      what every step may read
    SEQUENCE    the start of each active step's block, in running order, then -1
    blocks      one per registered step: STAGE, BRANCH, TABLE, then its PARAMETERS

A row of logits has a *layout*: its request's SLOT among the records, and its history's LENGTH and
START in the buffer of tokens.
"""

from collections.abc import Mapping
from typing import TypeAlias

COMMON = ("min_keep", "ignore_prompt", "prompt_length", "key_low", "key_high")
SEQUENCE = len(COMMON)

# STAGE: when the step runs, or -1 if it is off. BRANCH: its code in the fused kernel.
# TABLE: where its table starts among the batch's tables.
STAGE, BRANCH, TABLE, PARAMETERS = range(4)

SLOT, LENGTH, START, LAYOUT_WIDTH = range(4)

# The index and type of each word that one step may read, by name.
Columns: TypeAlias = Mapping[str, tuple[int, type]]
