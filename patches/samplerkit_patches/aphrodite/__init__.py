"""Aphrodite, a fork of vLLM with samplers of its own in Model Runner V1."""
