"""Running a whole batch at once, for logits on a GPU: no wait for it, and no loop over rows."""
