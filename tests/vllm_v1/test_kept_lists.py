from tests.vllm_v1.kept_lists import KeptLists


class TestKeptLists(KeptLists):
    package = "vllm"
