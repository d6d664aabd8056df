"""The stale history, under either kind of scheduling."""

import samplerkit_patches
from tests.aphrodite import offline
from tests.conformance import Request
from tests.conformance.oracle import repeats
from tests.support import aphrodite_cpu
from tests.support.patching import unpatched_and_patched

LENGTH = 7


def dry(multiplier):
    return {"temperature": 0, "dry_multiplier": multiplier}


class History:
    """Needs the fixtures `llm` and `oracle`."""

    def test_a_loop_ends_alone_and_in_a_batch_whose_members_come_and_go(self, oracle):
        loop = oracle.loop
        plain, cured = (Request(loop, dry(multiplier), LENGTH) for multiplier in (0, 5))
        alone = oracle.check_greedy(plain) + oracle.check_greedy(cured)
        assert all(repeats(loop + alone[0], len(loop)))
        assert not any(repeats(loop + alone[1], len(loop)))

        # The batch holds four, so the last two come as others go.
        short = [Request(oracle.story, dry(n % 2), n) for n in (1, 2, 3, 4)]
        results = oracle.generate(short[0], plain, short[1], cured, short[2], short[3])
        assert [results[1], results[3]] == alone

    def test_what_the_engines_own_dry_op_is_handed(self, llm, oracle):
        prompt, is_async = (
            oracle.story,
            llm.llm_engine.aphrodite_config.scheduler_config.async_scheduling,
        )
        (tokens,) = oracle.generate(Request(prompt, dry(0), 4))

        def observe():
            aphrodite_cpu.dry_histories.clear()
            # The neighbour goes after two steps, and only then is the view cut again.
            oracle.generate(Request(prompt, dry(1), 5), Request(prompt, dry(0), 2))
            return [rows[0][len(prompt) :] for rows in aphrodite_cpu.dry_histories]

        true = [tokens[:length] for length in range(5)]
        if offline.BEFORE_0_24:
            frozen = [-1, -1] if is_async else tokens[:2]
            stale = [[], [], frozen, frozen, frozen]
            assert unpatched_and_patched("aphrodite.dry-history", observe) == (stale, true)
        else:
            assert samplerkit_patches.status()["aphrodite.dry-history"].state == "not needed"
            samplerkit_patches.revert()
            assert observe() == true
