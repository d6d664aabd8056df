"""TensorRT-LLM. Written from the engine's source and tested against a stand-in only."""
