from tensorrt_llm.llmapi import mpi_session
from tensorrt_llm.llmapi.llm import LLM, RequestError
from tensorrt_llm.llmapi.llm_args import KvCacheConfig, MedusaDecodingConfig, SpeculativeConfig

__all__ = [
    "LLM",
    "KvCacheConfig",
    "MedusaDecodingConfig",
    "RequestError",
    "SpeculativeConfig",
    "mpi_session",
]
