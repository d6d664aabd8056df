"""The allowance for float32 rounding."""

# Relative, so that a token exactly at a limit counts as within it.
SLACK = 1e-6
