"""A model and its tokenizer, as the commands use them."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers
from huggingface_hub.utils.tqdm import enable_progress_bars
from rich.console import Console
from rich.text import Text

from samplerkit import Settings
from samplerkit_transformers.commands.errors import fail
from samplerkit_transformers.generate_call import end_ids_of
from samplerkit_transformers.sampling import generate_kwargs


@dataclass(frozen=True)
class LocalModel:
    model: Any
    tokenizer: Any

    @classmethod
    def load(cls, name: str, device: str | None = None) -> "LocalModel":
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        # Bars for downloads, which take long, and none for reading the weights.
        transformers.logging.disable_progress_bar()
        enable_progress_bars()
        Console(stderr=True).print(Text(f"Loading {name}", style="dim"))
        try:
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32 if device == "cpu" else "auto", trust_remote_code=False
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        # Each file format and each transport has exceptions of its own.
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            fail(f"--model: cannot load {name!r}: {reason}")
        return cls(model.to(device), tokenizer)

    @property
    def end_ids(self) -> list[int]:
        return end_ids_of(self.model.generation_config)

    def encode(self, prompt: str, chat: bool = False, *, room: int) -> list[int]:
        """The prompt's ids, if they leave `room` for new tokens in the model's context."""
        prompt = prompt.encode(errors="replace").decode()
        if chat:
            if not self.tokenizer.chat_template:
                fail("--chat: this model has no chat template")
            prompt = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
            )
        ids: list[int] = self.tokenizer.encode(prompt, add_special_tokens=not chat, verbose=False)
        if not ids:
            fail("the prompt is empty")
        context = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        if context and len(ids) + room > context:
            fail(
                f"the prompt's {len(ids):,} tokens and {room:,} more do not fit "
                f"the model's context of {context:,}"
            )
        return ids

    def generate(self, ids: list[int], max_tokens: int, settings: Settings, streamer: Any) -> None:
        inputs = torch.tensor([ids], device=self.model.device)
        self.model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            max_new_tokens=max_tokens,
            num_beams=1,
            pad_token_id=0,  # One row is never padded; without an id, transformers warns.
            streamer=streamer,
            **generate_kwargs(settings, self.tokenizer),
        )

    def next_logits(self, ids: list[int]) -> torch.Tensor:
        inputs = torch.tensor([ids], device=self.model.device)
        with torch.no_grad():
            logits: torch.Tensor = self.model(inputs, logits_to_keep=1).logits
        return logits[0, -1].float().cpu()
