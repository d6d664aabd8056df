from tensorrt_llm.executor.proxy import GenerationExecutorProxy
from tensorrt_llm.executor.worker import GenerationExecutorWorker, RemoteWorker

__all__ = ["GenerationExecutorProxy", "GenerationExecutorWorker", "RemoteWorker"]
