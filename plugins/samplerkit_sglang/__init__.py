"""samplerkit in SGLang, which finds it by its entry point. `hooks.py` shows where it enters."""

import os

CONFIG = "SAMPLERKIT_CONFIG"


def register() -> None:
    try:
        from samplerkit_sglang.hooks import attach

        attach(os.environ.get(CONFIG))
    except Exception as error:
        if os.environ.get(CONFIG):
            # The engine would log any other exception, and serve without the policy.
            raise SystemExit(f"{CONFIG}: {error}") from error
        raise
