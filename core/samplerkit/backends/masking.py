"""Which logits count as masked. A live one is above `MASKED_FROM`, which no NaN is."""

# Some processors mask with a large finite number.
MASKED_FROM = -1e9
