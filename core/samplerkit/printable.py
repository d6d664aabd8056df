"""Text from a user, a model or a server, made safe for a terminal."""


def printable(text: str, keep: str = "") -> str:
    """Control characters, but for those in `keep`, become their escapes."""
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    """In quotes, which show a token's leading space."""
    return f"'{printable(text)}'" if '"' in text else f'"{printable(text)}"'
