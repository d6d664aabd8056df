"""How a tokenizer's file spells a token that holds part of a character."""

import re

_BYTE_FALLBACK = re.compile("<0x([0-9A-Fa-f]{2})>")
# Byte-level BPE writes a printable byte as itself, and the others as U+0100 onwards.
_PRINTABLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + number): byte for number, byte in enumerate(_OTHERS)
}


def piece_bytes(piece: str | bytes | None) -> bytes | None:
    """None if the piece is in neither SentencePiece's spelling nor byte-level BPE's."""
    if not isinstance(piece, str):
        return piece
    if match := _BYTE_FALLBACK.fullmatch(piece):
        return bytes.fromhex(match[1])
    return bytes(map(_BYTE_OF.__getitem__, piece)) if set(piece) <= _BYTE_OF.keys() else None
