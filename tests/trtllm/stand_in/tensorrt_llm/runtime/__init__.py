from tensorrt_llm.runtime.model_runner import ModelRunner

__all__ = ["ModelRunner"]
