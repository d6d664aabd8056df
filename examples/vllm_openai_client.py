"""DRY through the OpenAI client.

vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1
python examples/vllm_openai_client.py http://127.0.0.1:8000/v1
"""

import os
import sys

from openai import OpenAI

PROMPT = "I like trains. I like trains. I like"


def main(url):
    client = OpenAI(base_url=url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
    model = client.models.list().data[0].id
    for label, settings in [("without DRY:", {}), ("with DRY:   ", {"dry_multiplier": 0.8})]:
        completion = client.completions.create(
            model=model, prompt=PROMPT, temperature=0, max_tokens=16, extra_body=settings
        )
        print(label, repr(completion.choices[0].text))


if __name__ == "__main__":
    main(sys.argv[1])
