"""Find out from outside what an OpenAI-compatible server does with sampler settings."""
