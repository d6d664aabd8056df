"""Spares Triton's interpreter work that changes no result. It needs no engine."""

import dataclasses

from triton.runtime import interpreter


def speed_up():
    builder = interpreter.interpreter_builder
    if not builder.options.sanitize_overflow:
        return
    # It works out whether each integer overflows, and outside its debug mode ignores the answer.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    # It patches the language anew for each call. Once for each module of a launch is enough.
    patch_language, launch, patched = (
        interpreter._patch_lang,
        interpreter.GridExecutor.__call__,
        set(),
    )

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch_language(function)

    def launch_afresh(*args, **kwargs):
        patched.clear()
        return launch(*args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh
