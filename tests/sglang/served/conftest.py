"""One server for all these tests, with overlap, mixed chunks, and a retraction at every 7th step.

It has Qwen's markers and parsers, and under its template the model goes on with the user's text.
"""

import time

import pytest

from tests.support import extra_steps, scripted_step, sglang_engine
from tests.support.environment import MODEL
from tests.support.marked_tokenizer import save_with_markers
from tests.vllm.guarding import TEMPLATE

# It would refuse the request with which the engine warms itself up.
FIRST_POLICY = "limits: {max_tokens: [100, 200]}"


@pytest.fixture(scope="package")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    for module in (scripted_step, extra_steps):
        extra_steps.declare(folder, module.__name__)
    (folder / "policy.yaml").write_text(FIRST_POLICY)
    (folder / "template.jinja").write_text(TEMPLATE)
    environment = {
        "SAMPLERKIT_CONFIG": str(folder / "policy.yaml"),
        "SGLANG_TEST_RETRACT": "1",
        "SGLANG_TEST_RETRACT_INTERVAL": "7",
    }
    with sglang_engine.launch(
        folder,
        environment,
        model_path=sglang_engine.small_model(),
        served_model_name=MODEL,
        tokenizer_path=save_with_markers(folder / "tokenizer"),
        chat_template=str(folder / "template.jinja"),
        reasoning_parser="qwen3",
        # Otherwise that parser takes every reply to begin with a thought.
        default_chat_template_kwargs={"enable_thinking": False},
        tool_call_parser="qwen3_coder",
        enable_metrics=True,
        # A prompt of embeddings needs this. The offline engines have the cache on.
        disable_radix_cache=True,
        enable_mixed_chunk=True,
        chunked_prefill_size=32,
        max_running_requests=16,
        max_total_tokens=4096,
    ) as server:
        yield server.wait()


@pytest.fixture(scope="module")
def server(started, request):
    """The URL. The server has the module's `POLICY`, which it finds by itself."""
    file, policy = started.folder / "policy.yaml", getattr(request.module, "POLICY", "presets: {}")
    if file.read_text() != policy:
        file.write_text(policy)
        time.sleep(1.1)
    return started.url


@pytest.fixture(scope="package")
def tokenizer(started):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(started.folder / "tokenizer")
