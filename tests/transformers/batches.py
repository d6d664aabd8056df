import torch


def left_padded(prompts, pad=0):
    width = max(map(len, prompts))
    return {
        "input_ids": torch.tensor([[pad] * (width - len(p)) + p for p in prompts]),
        "attention_mask": torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts]),
    }


def generate(model, prompts, length, **arguments):
    """The new tokens of each row. The padding is id 0, which the tiny model takes for text."""
    inputs = left_padded(prompts)
    output = model.generate(**inputs, max_new_tokens=length, **arguments)
    return output[:, inputs["input_ids"].shape[1] :].tolist()
