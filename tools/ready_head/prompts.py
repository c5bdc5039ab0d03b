"""The sentences that describe each class, and their embeddings. Only the making of the head needs them."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import keras
import numpy as np
import safetensors

from padtf.backbones.siglip.checkpoint import SIGLIP_REPOSITORY, SIGLIP_REVISION, load_encoder_weights
from padtf.backbones.siglip.encoders import BASE_CONFIG, apply_text_encoder


def read_prompts(name: str) -> list[str]:
    """Read `bona-fide`, `attack`, `mask`, or `people`: ways in which people differ, which must not count."""
    return (resources.files(__package__) / f"{name}.txt").read_text("utf-8").splitlines()


def tokenize_texts(texts: Sequence[str]) -> np.ndarray:
    """As SigLIP 2 was trained: lower case, an end mark, and padding to the full length."""
    import huggingface_hub
    import sentencepiece

    file = huggingface_hub.hf_hub_download(SIGLIP_REPOSITORY, "tokenizer.model", revision=SIGLIP_REVISION)
    tokenizer = sentencepiece.SentencePieceProcessor(model_file=file)
    rows = [tokenizer.encode(text.lower(), add_eos=True) for text in texts]
    return np.array([row + [tokenizer.pad_id()] * (BASE_CONFIG.text - len(row)) for row in rows])


def embed_texts(texts: Sequence[str], checkpoint: Path) -> np.ndarray:
    """A unit vector for each."""
    with safetensors.safe_open(checkpoint, "np") as tensors:
        table = tensors.get_slice("text_model.embeddings.token_embedding.weight")
        token_embeddings = np.array([[table[token] for token in row] for row in tokenize_texts(texts).tolist()])
    inputs = keras.Input((BASE_CONFIG.text, BASE_CONFIG.width))
    network = keras.Model(inputs, apply_text_encoder(inputs))
    load_encoder_weights(network, checkpoint)
    embeddings = np.concatenate(
        [network(token_embeddings[start : start + 8]) for start in range(0, len(token_embeddings), 8)]
    )
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
