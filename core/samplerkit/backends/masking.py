"""Which logits count as masked. A live one is above `MASKED_FROM`, which no NaN is."""

# Some processors mask with a large finite number. This is -1e9 as bfloat16 rounds it.
MASKED_FROM = -998_244_352.0
