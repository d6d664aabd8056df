"""vLLM. Only Model Runner V1, which went in 0.34, needs a patch."""
