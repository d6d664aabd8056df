"""Greedy decoding that takes banned strings back, stated plainly."""

import math

from tests.support.banned_definition import followed


def rewound(next_logits, phrases, token_bytes, length, special=(), match="start", end_ids=()):
    """The reply, and how often it was rewound. `next_logits(reply)` is a list."""
    reply, banned, rewinds = [], {}, 0
    while len(reply) < length and not set(reply[-1:]) & set(end_ids):
        row = list(next_logits(reply))
        for token in banned.get(len(reply), ()):
            row[token] = -math.inf
        reply.append(row.index(max(row)))
        _, matched, at_end = followed(phrases, token_bytes, reply, special, match)
        if back := at_end if len(reply) == length else matched:
            at = len(reply) - back
            banned = {place: tokens for place, tokens in banned.items() if place <= at}
            banned.setdefault(at, []).append(reply[at])
            del reply[at:]
            rewinds += 1
    return reply, rewinds
