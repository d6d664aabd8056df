"""Notes in a file what the scheduler does, since that runs in a process of its own."""

import inspect
import json
import os

import wrapt

# On a request of this name, the scheduler forgets the tables that it has been sent.
FORGETFUL = "forget-the-tables"


def attach():
    if "SAMPLERKIT_TEST_SPY" in os.environ:
        wrapt.register_post_import_hook(_wrap, "sglang.srt.managers.scheduler")
        _replace_a_hooked_function()


def _replace_a_hooked_function():
    """With itself, as another plugin may with its own. No chain would run if that undid ours."""
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType
    from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo

    name = "sglang.srt.sampling.sampling_batch_info.SamplingBatchInfo.set_launch_state"
    HookRegistry.register(
        name, inspect.unwrap(SamplingBatchInfo.set_launch_state), HookType.REPLACE
    )


def _wrap(module):
    wrapt.wrap_function_wrapper(module, "Scheduler.run_batch", _run_batch)
    wrapt.wrap_function_wrapper(module, "Scheduler.handle_generate_request", _handle)


def _run_batch(run, scheduler, args, kwargs):
    result, batch = run(*args, **kwargs), args[0]
    _note(
        requests=[req.rid for req in batch.reqs],
        is_decode=batch.forward_mode.is_decode(),
        overlaps=len(scheduler.inflight_steps) > 0,
        edits_logits=batch.sampling_info.facts.edits_logits,
        is_seeded=batch.sampling_info.facts.seeded,
    )
    return result


def _handle(handle, scheduler, args, kwargs):
    request = args[0]
    if request.rid == FORGETFUL:
        from samplerkit_sglang.transport import courier

        courier.__init__()
    _note(received=request.rid, size=len(json.dumps(request.sampling_params.custom_params)))
    return handle(*args, **kwargs)


def _note(**facts):
    with open(os.environ["SAMPLERKIT_TEST_SPY"], "a") as file:
        print(json.dumps(facts), file=file)
