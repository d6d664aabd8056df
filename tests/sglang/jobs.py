"""The conformance suite's jobs, as the arguments of `Engine.generate` and the body of /generate."""

VOCABULARY = 49152


def params_of(job):
    params = {"max_new_tokens": job.length, "ignore_eos": True} | job.settings
    if "seed" in params:
        params["sampling_seed"] = params.pop("seed")
    if job.allowed is not None:
        params["logit_bias"] = {str(it): -1e30 for it in range(VOCABULARY) if it not in job.allowed}
    return params


def batch_of(jobs):
    return {"input_ids": [job.prompt for job in jobs], "sampling_params": [*map(params_of, jobs)]}


def steps_of(steps, name):
    """The spy's notes of the steps in which this request decoded."""
    return [step for step in steps if name in step.get("requests", ()) and step["is_decode"]]
