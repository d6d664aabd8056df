from starlette.testclient import TestClient

from tests.support.environment import MODEL
from tests.trtllm.test_server import BODIES, post, tokens


def test_sillytaverns_banned_strings_reach_a_worker(trtllm, patched, tokenizer):
    from tensorrt_llm.serve.openai_server import OpenAIServer

    client = TestClient(OpenAIServer(trtllm.LLM(MODEL, pickles=True), "m").app)
    body = {"prompt": tokenizer.encode(" one two three" * 4), "max_tokens": 2, "temperature": 0}
    body["api_type"] = BODIES["tabby"]["api_type"]
    plain = tokens(post(client, **body, banned_strings=[]))
    banned = tokens(post(client, **body, banned_strings=["Three One", "ONE TW"]))
    assert tokenizer.decode(plain) == " one two"
    assert banned[0] == plain[0]
    assert banned[1] != plain[1]
