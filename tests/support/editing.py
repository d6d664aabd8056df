"""An engine's real function, edited as a fork or a later release might edit it."""

import inspect
import linecache
import textwrap


def edit_method(monkeypatch, owner, name, *replacements):
    """Replaces the method for the rest of the test."""
    function = inspect.unwrap(getattr(owner, name))
    source = textwrap.dedent(inspect.getsource(function))
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    file, defined = f"<edited {name}>", {}
    monkeypatch.setitem(linecache.cache, file, (len(source), None, source.splitlines(True), file))
    exec(compile(source, file, "exec"), function.__globals__, defined)
    monkeypatch.setattr(owner, name, defined[name])
