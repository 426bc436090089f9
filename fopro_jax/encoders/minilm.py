"""all-MiniLM-L6-v2 (Wang et al., 2020; Sentence Transformers): short texts to unit vectors."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from tokenizers import Tokenizer

from fopro_jax.encoders.weights import hub_file, read_state_dict

REPO = "sentence-transformers/all-MiniLM-L6-v2"
_LAYERS, _HEADS, _BATCH = 6, 12, 256


def embed_texts(texts: Sequence[str]) -> np.ndarray:
    """float32 [len(texts), 384]. Downloads 90 MB of weights once."""
    tokenizer = Tokenizer.from_file(str(hub_file(REPO, "tokenizer.json")))
    if hasattr(tokenizer, "compile"):  # From version 1.0 on.
        tokenizer = tokenizer.compile()
    encodings = tokenizer.encode_batch(list(texts))  # Padded and cut to 128 tokens.
    ids = np.array([encoding.ids for encoding in encodings], np.int32)
    mask = np.array([encoding.attention_mask for encoding in encodings], bool)
    length = -(-mask.sum(1).max() // 8) * 8  # Few lengths, so that compilations are reused.
    weights = jax.device_put(read_state_dict(hub_file(REPO)))
    batches = (np.s_[start : start + _BATCH, :length] for start in range(0, len(ids), _BATCH))
    return np.concatenate([_encode(weights, ids[batch], mask[batch]) for batch in batches])


@jax.jit
def _encode(weights: Mapping[str, jax.Array], ids: jax.Array, mask: jax.Array) -> jax.Array:
    """BERT, then the mean over tokens. `weights` has PyTorch's keys; the rest is [B, T]."""

    def dense(x: jax.Array, name: str) -> jax.Array:
        product = jnp.matmul(x, weights[f"{name}.weight"].T, precision="highest")
        return product + weights[f"{name}.bias"]

    def norm(x: jax.Array, name: str) -> jax.Array:
        x = jax.nn.standardize(x, epsilon=1e-12)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    x = (
        weights["embeddings.word_embeddings.weight"][ids]
        + weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
        + weights["embeddings.token_type_embeddings.weight"][0]
    )
    x = norm(x, "embeddings")
    for index in range(_LAYERS):
        layer = f"encoder.layer.{index}"
        query, key, value = (
            dense(x, f"{layer}.attention.self.{name}").reshape(*ids.shape, _HEADS, -1)
            for name in ("query", "key", "value")
        )
        mixed = jax.nn.dot_product_attention(query, key, value, mask=mask[:, None, None])
        x += dense(mixed.reshape(x.shape), f"{layer}.attention.output.dense")
        x = norm(x, f"{layer}.attention.output")
        hidden = jax.nn.gelu(dense(x, f"{layer}.intermediate.dense"), approximate=False)
        x = norm(x + dense(hidden, f"{layer}.output.dense"), f"{layer}.output")
    total = jnp.sum(x, axis=1, where=mask[..., None])
    return total / jnp.linalg.norm(total, axis=-1, keepdims=True)
