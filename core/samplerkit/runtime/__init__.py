"""A request's chain, and the ways of running chains on logits."""
