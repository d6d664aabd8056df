"""What a reply is doing, and what to do about it.

`parts.py` tells a thought from the answer and from a tool call. The watchers (`guard.py`,
`budget.py`, `rewinding.py`) read the reply so far, and `watch.py` gives an engine their verdicts.
"""
