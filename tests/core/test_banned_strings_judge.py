"""The judge with which the benchmark tells whether a ban has spoiled the prose."""

import pytest

from benchmarks.ban_quality import flaw_near
from tests.support.banned_definition import matches

KNOWN = {"the", "old", "labyrinth", "maze", "was", "dark", "and", "cold", "at", "night"}
PLAIN = "the old labyrinth was dark and cold at night"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (PLAIN, False),
        ("the old maze's dark and cold at night", False),
        ("the old labyrinath was dark and cold at night", True),
        ("the old old maze was dark and cold at night", True),
        ("the old, old maze was dark and cold at night", False),
        pytest.param("the old maze was dark and colld at night", False, id="too far on"),
        pytest.param("the old maze was dark an", None, id="cut by the token limit"),
        pytest.param("the dark labyrinath was old and cold at night", None, id="parted before"),
    ],
)
def test_a_flaw_near_a_ban(reply, expected):
    (span,) = matches(["labyrinth"], PLAIN)
    assert flaw_near(reply, PLAIN, span, KNOWN) is expected
