"""What the tests of policies share, in vLLM and in SGLang."""

from tests.support import reference
from tests.vllm.http import LOOP

PROMPT = "I like trains. " * 3 + LOOP
REASONING = """
loop_guard: true
loop_tokens: 16
loop_data_tokens: 32
presets:
  reasoner:
    temperature: 0.7
    in_thought: {temperature: 1.0, dry_multiplier: 0.4}
    in_tool_call: {temperature: 0, dry_multiplier: 0}
    thinking_token_budget: 4096
    answer_tokens: 1024
    ensure_answer: true
thinking_budgets: {low: 3, medium: 6, high: 16384}
"""


def greedy_text(tokenizer):
    def text(settings, prompt=PROMPT, length=3):
        ids = tokenizer.encode(prompt)
        return tokenizer.decode(
            reference.greedy(reference.load_model(), ids, settings, length, tokenizer)
        )

    return text
