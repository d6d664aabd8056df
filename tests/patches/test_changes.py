import inspect
import itertools

import pytest

from samplerkit_patches import Unrecognised, Wrap
from samplerkit_patches.structure import expect_parameters, expect_source


def appending(mark):
    return lambda wrapped, instance, args, kwargs: [*wrapped(*args, **kwargs), mark]


@pytest.mark.parametrize("undo_order", list(itertools.permutations(range(3))))
def test_wrappers_keep_their_order_and_come_off_in_any(toy, undo_order):
    sampler = toy.load().Sampler
    original = vars(sampler)["draw"]
    wraps = {order: Wrap(sampler, "draw", appending(order), order) for order in (2, 0, 1)}
    for wrap in wraps.values():
        wrap.do()
    for order in undo_order:
        assert sampler().draw("t") == ["t", *sorted(wraps)]
        wraps.pop(order).undo()
    assert vars(sampler)["draw"] is original


@pytest.mark.parametrize("name", ["draw", "static", "shared"])
def test_every_wrapper_sees_the_instance_and_the_signature(toy, name):
    module, seen = toy.load(), []

    def spy(wrapped, instance, args, kwargs):
        seen.append((instance, inspect.signature(wrapped).bind(*args, **kwargs).arguments))
        return wrapped(*args, **kwargs)

    wraps = [Wrap(module.Child, name, spy), Wrap(module.Child, name, spy)]
    for wrap in wraps:
        wrap.do()
    child = module.Child()
    assert getattr(child, name)(7) == getattr(module.Sampler(), name)(7) == [7]
    instance = {"draw": child, "static": None, "shared": module.Child}[name]
    assert seen == [(instance, {"token": 7})] * 2
    for wrap in wraps:
        wrap.undo()
    assert name not in vars(module.Child)


def test_undo_under_a_strangers_wrapper_leaves_theirs(toy):
    sampler = toy.load().Sampler
    wrap = Wrap(sampler, "draw", appending("ours"))
    wrap.do()
    ours = sampler.draw
    sampler.draw = lambda self, token: [*ours(self, token), "theirs"]
    assert sampler().draw(1) == [1, "ours", "theirs"]
    wrap.undo()
    assert sampler().draw(1) == [1, "theirs"]
    wrap.do()
    assert sampler().draw(1) == [1, "theirs", "ours"]


def test_structure_is_read_through_wrappers_and_comments_do_not_count(toy):
    toy.write("cut.py", "def cut(p, k):\n    # p >= k\n    return  p>k\n")
    module = toy.load("cut")
    Wrap(module, "cut", appending(0)).do()
    expect_parameters(module.cut, "p")
    expect_source(module.cut, "return p > k")
    with pytest.raises(Unrecognised, match="p >= k"):
        expect_source(module.cut, "p >= k")
    with pytest.raises(Unrecognised, match=r"takes \(p, k\), not \(k, p\)"):
        expect_parameters(module.cut, "k", "p")
