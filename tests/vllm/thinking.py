"""The thinking controls, in an offline vLLM or a fork."""

from tests.support import reference
from tests.support.reply_definition import Family, budget_closes, part_after, settings_in
from tests.vllm.guarding import LOOP, MARKERS, assert_greedy, replies

FAMILY = Family(tuple(MARKERS.values()), ("<gh_stars>", "<filename>"), turn_end="<|im_end|>")
OURS = MARKERS | {"dry_multiplier": 0, "thinking_message": " Enough."}
THOUGHT = "<issue_start>" + LOOP


def texts(tokenizer, ids):
    return [tokenizer.decode(token) for token in ids]


class Thinking:
    """Needs the fixture `llm`."""

    def test_a_budget_closes_at_the_definitions_token(self, llm, tokenizer):
        closing, prompt = tokenizer.encode(" Enough.<issue_closed>"), tokenizer.encode(THOUGHT)
        limits = [(0, 0), (10, 0), (None, 6)]
        more = {"max_tokens": 18, "ignore_eos": True, "logprobs": 0}
        fields = [{"thinking_token_budget": budget, "answer_tokens": it} for budget, it in limits]
        results = replies(llm, *[(THOUGHT, OURS | it, more) for it in fields])
        for (budget, answer), reply in zip(limits, results, strict=True):
            tokens = list(reply.token_ids)
            said, asked = texts(tokenizer, tokens), texts(tokenizer, prompt)
            at = next(
                at
                for at in range(18)
                if budget_closes(asked, said[:at], len(closing), budget, answer, 18, FAMILY)
            )
            assert tokens[at : at + len(closing)] == closing
            assert len(tokens) == len(reply.logprobs) == 18
            assert_greedy(tokenizer, THOUGHT, tokens, at + len(closing))

    def test_each_token_is_drawn_with_the_settings_of_its_part(self, llm, tokenizer):
        parts = {
            "in_thought": {"dry_multiplier": 0.001},
            "post_thinking": {"no_repeat_ngram_size": 1},
        }
        fields, prompt = OURS | parts | {"thinking_token_budget": 5}, tokenizer.encode(THOUGHT)
        (reply,) = replies(llm, (THOUGHT, fields, {"max_tokens": 12, "ignore_eos": True}))
        tokens = list(reply.token_ids)
        rows = reference.logits_along(reference.load_model(), prompt, tokens)
        for at in (*range(5), *range(8, 12)):
            part = part_after(texts(tokenizer, prompt), texts(tokenizer, tokens[:at]), FAMILY)
            assert part == ("thought" if at < 5 else "answer")
            steps = reference.plain_request(settings_in(part, parts), len(prompt), tokenizer)
            assert tokens[at] == reference.best(steps(rows[at], prompt + tokens[:at]))

    def test_a_thought_that_would_end_the_reply_ends_only_itself(self, llm, tokenizer):
        ending = {"max_tokens": 4, "logit_bias": {tokenizer.eos_token_id: 100}}
        ensured, plain = replies(
            llm, (THOUGHT, OURS | {"ensure_answer": True}, ending), (THOUGHT, OURS, ending)
        )
        assert texts(tokenizer, ensured.token_ids) == ["<issue_closed>", "<|im_end|>"]
        assert texts(tokenizer, plain.token_ids) == ["<|im_end|>"]
