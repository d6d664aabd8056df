"""The row arithmetic, with no engine."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samplerkit_patches.trtllm.rows import Chunk, layout

MIXED = [Chunk(5, True), Chunk(14, False), Chunk(14, False)]


@pytest.mark.parametrize(
    ("total", "asker", "sampled"),
    [
        (34, range(5), [4, 18, 32, 33]),
        (36, range(5), [4, 18, 32, 33, 34, 35]),
        (8, range(5), [4, 5, 6, 7]),
        (4, range(1), [0, 1, 2, 3]),
    ],
    ids=["every token", "padded", "the asker's tokens", "no context logits"],
)
def test_the_number_of_rows_tells_what_the_model_returned(total, asker, sampled):
    rows = layout(total, MIXED, [1])
    assert (rows.context[0], rows.sampled_rows()) == (asker, sampled)


def test_padding_is_not_taken_for_context_logits_when_nobody_asked():
    assert layout(8, [Chunk(2, False)], [3, 1]).generation == [range(1, 4), range(4, 5)]


def test_too_few_rows_are_an_error():
    with pytest.raises(ValueError, match="need 4 rows of logits, and there are 3"):
        layout(3, MIXED, [1])


@given(
    st.lists(st.builds(Chunk, st.integers(1, 9), st.booleans()), max_size=5),
    st.lists(st.integers(1, 6), max_size=5),
    st.integers(0, 9),
)
def test_each_request_gets_the_rows_that_the_model_made_for_it(chunks, widths, padding):
    gathered = any(chunk.wants_logits for chunk in chunks)
    counts = [chunk.tokens if gathered else 1 for chunk in chunks] + widths
    owners = [owner for owner, count in enumerate(counts) for _ in range(count)] + [None] * padding
    rows = layout(len(owners), chunks, widths)
    for owner, span in enumerate(rows.context + rows.generation):
        assert list(span) == [row for row, its in enumerate(owners) if its == owner]
