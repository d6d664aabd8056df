"""A process that makes text of tokens for many requests. Follows 000a01de.

Until the latest releases nothing catches an exception, so the process ends.
"""


def handle_input(response):
    if response.result.context_logits is not None:
        raise ValueError("a postprocessing worker takes no context logits")
