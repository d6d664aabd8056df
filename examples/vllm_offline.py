"""DRY in an offline vLLM engine. With samplerkit installed, there is nothing to import."""

from vllm import LLM, SamplingParams

PROMPT = "I like trains. I like trains. I like"


def main(**engine_options):
    llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct", **engine_options)
    plain = SamplingParams(temperature=0, max_tokens=16)
    dry = SamplingParams(temperature=0, max_tokens=16, extra_args={"dry_multiplier": 0.8})
    without, with_dry = llm.generate([PROMPT, PROMPT], [plain, dry], use_tqdm=False)
    print(f"without DRY: {without.outputs[0].text!r}")
    print(f"with DRY:    {with_dry.outputs[0].text!r}")


if __name__ == "__main__":
    main()
