from pydantic import BaseModel, ConfigDict

from tensorrt_llm import SamplingParams


class OpenAIBaseModel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str
    stream: bool = False
    max_tokens: int = 16
    n: int = 1
    use_beam_search: bool = False
    ignore_eos: bool = False
    stop_token_ids: list[int] | None = None
    seed: int | None = None
    temperature: float | None = 1.0
    top_k: int = 0
    top_p: float | None = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float | None = 0.0
    frequency_penalty: float | None = 0.0

    def _sampling_fields(self):
        return self.model_dump(exclude={"model", "stream", "prompt", "messages"})


class CompletionRequest(OpenAIBaseModel):
    prompt: str | list[int]

    def to_sampling_params(self, vocab_size=32000):
        return SamplingParams(**self._sampling_fields())


class ChatCompletionRequest(OpenAIBaseModel):
    messages: list[dict]

    def to_sampling_params(self, vocab_size=32000):
        return SamplingParams(**self._sampling_fields())
