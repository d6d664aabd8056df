"""Saying where in a file, or in which file, a fault lies."""

from collections.abc import Iterator
from contextlib import contextmanager

from samplerkit.errors import SettingsError, shortened
from samplerkit.printable import printable


@contextmanager
def errors_in(place: object) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"{printable(shortened(str(place), 500))}: {error}") from None
