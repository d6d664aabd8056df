"""How checks fail. There is no `assert` here, because `python -O` would remove it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Subject = TypeVar("Subject")

RULES = {
    1: "logits",
    2: "ids",
    3: "history",
    4: "rows",
    5: "never silently inert",
    6: "free when unused",
}


def require(condition: object, seen: str) -> None:
    if not condition:
        raise AssertionError(seen)


def run_checks(checks: Mapping[int, Sequence[Callable[[Subject], None]]], subject: Subject) -> None:
    """Run the checks of every rule, then raise one AssertionError for all that failed."""
    lines: list[str] = []
    crash = None
    for rule, group in checks.items():
        failures = []
        for check in group:
            claim = check.__name__.replace("_", " ")
            try:
                check(subject)
            except AssertionError as error:
                failures.append(f"  {claim}: {error}")
            except Exception as error:
                failures.append(f"  {claim}: raised {type(error).__name__}: {error}")
                crash = crash or error
        if failures:
            lines += [f"Rule {rule} ({RULES[rule]}) is broken.", *failures]
    if lines:
        raise AssertionError("\n".join(lines)) from crash
