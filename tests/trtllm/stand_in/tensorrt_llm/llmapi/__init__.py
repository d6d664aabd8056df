from tensorrt_llm.llmapi import mpi_session
from tensorrt_llm.llmapi.llm import LLM, KvCacheConfig, RequestError, SpeculativeConfig

__all__ = ["LLM", "KvCacheConfig", "RequestError", "SpeculativeConfig", "mpi_session"]
