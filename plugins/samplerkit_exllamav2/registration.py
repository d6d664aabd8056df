"""Describes ExLlamaV2 to `samplerkit doctor`."""

from samplerkit.hooks import Engine, hookimpl


@hookimpl
def samplerkit_engines() -> list[Engine]:
    return [
        Engine(
            name="exllamav2",
            module="exllamav2",
            distributions=("exllamav2",),
            enable="samplerkit_exllamav2.attach(job_or_generator, settings)",
            tested=(
                "0.2.4 and 0.3.2 on a CPU: the real tokenizer, generators and sampler, "
                "with a transformers model standing in for the CUDA one. Not paged mode."
            ),
        )
    ]
