"""Seeing a fault, its repair and its return."""

import samplerkit_patches


def outcome(observe):
    try:
        return observe()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def unpatched_and_patched(names, observe):
    """What `observe` gives without these patches and with them, an error being given as text.

    It must give the former again after `revert`.
    """
    samplerkit_patches.revert()
    unpatched = outcome(observe)
    samplerkit_patches.apply(*names.split())
    try:
        states = samplerkit_patches.status()
        assert all(states[name].state == "applied" for name in names.split())
        patched = observe()
    finally:
        samplerkit_patches.revert()
    assert outcome(observe) == unpatched
    assert patched != unpatched
    return unpatched, patched
