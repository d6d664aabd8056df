"""Follows 000a01de."""

from pydantic import BaseModel, ConfigDict

from tensorrt_llm import SamplingParams


class OpenAIBaseModel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str
    stream: bool = False
    max_tokens: int = 16
    min_tokens: int = 0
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
    # Declared, as by the engine, but without effect here.
    stop: list[str] = []
    early_stopping: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    logit_bias: dict[str, float] | None = None
    response_format: dict | None = None

    def _sampling_fields(self):
        return self.model_dump(include=set(SamplingParams.__slots__))


class CompletionRequest(OpenAIBaseModel):
    prompt: str | list[int]

    def to_sampling_params(self, vocab_size=32000):
        return SamplingParams(**self._sampling_fields())


class Message(BaseModel):
    role: str
    content: str


class ChatCompletionRequest(OpenAIBaseModel):
    messages: list[Message]
    tools: list[dict] | None = None
    tool_choice: str | None = None

    def to_sampling_params(self, vocab_size=32000):
        return SamplingParams(**self._sampling_fields())
