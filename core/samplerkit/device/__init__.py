"""The batched path, for logits on a GPU: no host synchronisation and no loop over rows."""
