"""Follows 0621d177."""


def _budget(req_id, logits, token_ids, stream_ptr, client_id):
    """The budget is never reached here."""


class _ChainedLogitsProcessor:
    def __init__(self, processors):
        self.processors = processors

    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        for processor in self.processors:
            processor(req_id, logits, token_ids, stream_ptr, client_id)


def with_thinking_budget(existing):
    if existing is None or isinstance(existing, list):
        return [*(existing or []), _budget]
    return _ChainedLogitsProcessor([existing, _budget])
