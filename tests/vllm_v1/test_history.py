from samplerkit import Chain
from samplerkit_vllm.runner_v1 import History


class CountsReads(list):
    reads = 0

    def __getitem__(self, span):
        items = super().__getitem__(span)
        self.reads += len(items)
        return items

    __iter__ = None


def test_a_step_converts_only_the_end_of_the_list_and_follows_a_rewind():
    output, expected = CountsReads(), [7, 8]
    history = History(Chain({}, prompt_length=2), [7, 8], output)
    for token in range(300):
        if token % 50 == 49:
            del output[-20:], expected[-20:]
        else:
            output.append(token)
            expected.append(token)
        assert history.read().tolist() == expected
    assert output.reads <= 2 * 300
