"""As serve/openai_server.py of late 2026 uses it: with neither `args` nor a tokenizer."""


class VisualGen:
    def generate(self):
        return {"data": []}
