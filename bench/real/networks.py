"""Embeddings, activations and weights of pretrained networks."""

import numpy as np

from bench.real import images, text
from bench.real.packages import network, tokenizer, weight

GPT2 = "openai-community/gpt2"
"""By OpenAI."""


def gpt2_embeddings():
    return weight(GPT2, "wte.weight")


def common_tokens():
    """Tokens are numbered roughly from the most frequent."""
    return gpt2_embeddings()[:30_000]


def commonest_tokens():
    return gpt2_embeddings()[:8000]


def gpt2_projection():
    return weight(GPT2, "h.6.attn.c_proj.weight")


def gpt2_weights():
    return weight(GPT2, "h.6.mlp.c_proj.weight")


def gpt2_layer6():
    """The residual stream, in which a few dimensions of each first token are massive."""
    return _gpt2_outputs("h.5", contexts=2)


def gpt2_neurons():
    return _gpt2_outputs("h.5.mlp.act", contexts=4)


def sentence_embeddings():
    """WordNet's definitions through all-MiniLM-L6-v2, by the Sentence Transformers project."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenize = network(name), tokenizer(name)
    sentences = text.glosses()[::5][:20_000]
    sums = np.empty((len(sentences), model.config.hidden_size), np.float32)
    # Sentences of like length need little padding.
    for rows in np.array_split(np.argsort([len(s) for s in sentences], kind="stable"), 200):
        batch = tokenize([sentences[row] for row in rows], padding=True, return_tensors="pt")
        states = model(**batch).last_hidden_state * batch["attention_mask"][..., None]
        sums[rows] = states.sum(1).numpy()
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def resnet_features():
    """Fashion-MNIST through ResNet-50, by Microsoft Research."""
    model = network("microsoft/resnet-50")
    batches = images.fashion()[:5000].reshape(50, -1, 28, 28, 1).repeat(3, axis=-1)
    return np.vstack([model(_pixels(b, 64)).pooler_output.flatten(1).numpy() for b in batches])


def dino_patches():
    """The patch tokens of two photographs in DINOv2, by Meta AI."""
    states = network("facebook/dinov2-small")(_pixels(images.photographs(), 518)).last_hidden_state
    return states[:, 1:].flatten(0, 1).numpy()


def _gpt2_outputs(layer, contexts):
    model, outputs = network(GPT2), []
    model.get_submodule(layer).register_forward_hook(
        lambda _, __, output: outputs.append(output[0] if isinstance(output, tuple) else output)
    )
    prose = "\n".join(text.quotations("literature"))
    tokens = tokenizer(GPT2)(prose, return_tensors="pt", verbose=False)["input_ids"]
    for context in tokens.split(1024, dim=1)[:contexts]:
        model(context)
    return np.vstack([output[0].numpy() for output in outputs])


def _pixels(pictures, side):
    """Resized, and standardised with ImageNet's means and deviations."""
    import torch

    standard = (pictures / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    planes = torch.tensor(standard, dtype=torch.float32).permute(0, 3, 1, 2)
    return torch.nn.functional.interpolate(planes, (side, side), mode="bilinear")
