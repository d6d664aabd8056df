"""A tokenizer's vocabulary, and the tables that kernels read in its place."""
