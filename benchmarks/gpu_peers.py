"""A step from a model's bfloat16 logits to a token, by the peers that are installed.

Each function here gives a step for a `gpu_steps.Server`'s batch, or None if the peer lacks the
settings. Our kernels draw no token, so they are timed within vLLM's sampler.
"""

from importlib.util import find_spec
from types import SimpleNamespace

from benchmarks import gpu_steps

# isort: split
import torch

ENGINES_OWN = {"temperature", "top_k", "top_p", "min_p"}


def installed(device):
    peers = {}
    if find_spec("flashinfer") and device == "cuda":
        peers["FlashInfer"] = by_flashinfer
    if find_spec("vllm"):
        peers["vLLM's sampler"] = by_vllm
        peers["The same with our kernels"] = by_ours_in_vllm
    return peers


def by_flashinfer(server, settings):
    from flashinfer import sampling

    cuts = settings.keys() - {"temperature"}
    if cuts not in ({"top_p"}, {"top_k"}, {"min_p"}):
        return None
    (cut,), temperature = cuts, settings.get("temperature", 1)
    draw = getattr(sampling, f"{cut}_sampling_from_probs")

    def step(logits):
        scaled = logits if temperature == 1 else logits.float() / temperature
        return draw(scaled.softmax(1, dtype=torch.float32), settings[cut])

    return step


def by_vllm(server, settings):
    return _vllm_step(server, settings, []) if settings.keys() <= ENGINES_OWN else None


def by_ours_in_vllm(server, settings):
    rows = server.rows(1)

    def apply(logits, _):
        server.apply(logits, rows)
        return logits

    ours = SimpleNamespace(
        add_request=lambda *_: True, apply_staged_writes=lambda: None, apply=apply
    )
    return _vllm_step(server, {}, [ours])


def _vllm_step(server: gpu_steps.Server, settings, processors):
    """Model Runner V2's own sampler, as of vLLM 0.36. It takes FlashInfer where it would."""
    (count, vocab_size), device = server.given.shape, server.given.device
    if device.type == "cpu":
        import vllm_on_cpu.worker  # noqa: F401
    from vllm import SamplingParams
    from vllm.v1.worker.gpu.sample.sampler import Sampler
    from vllm.v1.worker.gpu.states import RequestState

    config = SimpleNamespace(speculative_config=None, reasoning_config=None)
    states = RequestState(count, server.tokens.shape[1], count, 0, vocab_size, device)
    sampler = Sampler(
        config, count, vocab_size, device, states, custom_logits_processors=processors
    )
    for slot in range(count):
        sampler.add_request(slot, SamplingParams(**settings))
    sampler.apply_staged_writes()
    rows = server.rows(1)
    slots, inputs = rows.slots.int(), (rows.positions, rows.input_ids, rows.draft_numbers)
    return lambda logits: sampler.sample(
        logits, slots, slots, rows.present, *inputs, rows.length_bounds
    )[0]
