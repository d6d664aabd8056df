"""A folder in which vLLM's own tests run: the tests, and the models that they ask for by name."""

import json
import tarfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from transformers import GPT2Tokenizer, OPTConfig

NAMES = ["facebook/opt-125m", "meta-llama/Llama-3.2-1B", "openai-community/gpt2", "Qwen/Qwen3-0.6B"]
# Many tests copy the tokenizer. With GPT-2's 50,000 merges, that would take most of the run.
MERGES = 3000


def unpack_tests(archive: Path, folder: Path) -> None:
    """Only those: a `vllm` folder beside them would take the place of the installed wheel."""
    with tarfile.open(archive, "r|gz") as files:
        for member in files:
            member.name = member.name.partition("/")[2]
            if member.name.startswith("tests/"):
                files.extract(member, folder, filter="data")


def write_models(folder: Path) -> None:
    """A name that is also a relative path is read from there. Each is OPT without weights."""
    tokenizer = _small_tokenizer()
    for name in NAMES:
        OPTConfig(architectures=["OPTForCausalLM"], dtype="float16").save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)


def _small_tokenizer():
    """GPT-2's first merges. Its ids are the 256 bytes, and then one for each merge."""
    file = Path(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    whole = json.loads(file.read_text())["model"]
    vocabulary = {piece: token for piece, token in whole["vocab"].items() if token < 256 + MERGES}
    merges = [tuple(merge.split()) for merge in whole["merges"][:MERGES]]
    return GPT2Tokenizer(vocab=vocabulary | {"<|endoftext|>": len(vocabulary)}, merges=merges)
