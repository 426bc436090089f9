"""SigLIP 2's text tower: texts to unit vectors in the space of its image tower's features."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from tokenizers import Tokenizer

from fopro_jax.encoders import registry, torch_import, transformer
from fopro_jax.encoders.base import BatchGroups, Block, Encoder, Variables
from fopro_jax.encoders.siglip import Table, layer_block
from fopro_jax.encoders.transformer import Layer
from fopro_jax.encoders.weights import read_rows, read_state_dict
from fopro_jax.errors import FoproError

_PREFIX = "text_model."
_TOKEN_TABLE = f"{_PREFIX}embeddings.token_embedding.weight"
_LENGTH = 64  # It was trained on exactly this many tokens, padding included, with no mask.
_BATCH = 4  # The one compiled shape. Its 256 tokens keep a CPU busy.


def _add_positions(tokens: jax.Array, groups: BatchGroups | None) -> jax.Array:
    return tokens + Table(tokens.shape[1:], name="position_embedding")()


def _project(last_token: jax.Array, groups: BatchGroups | None) -> jax.Array:
    x = transformer.norm(last_token[:, 0], "final_layer_norm")
    return transformer.dense(x, x.shape[-1], "head")


class _TextTower(Encoder, kw_only=True):
    """Rows of the token table [B, 64, W] to [B, W], which is read from the last position."""

    width: int
    depth: int
    layer: Layer

    @nn.nowrap
    def input_shape(self, size: int) -> tuple[int, ...]:
        return size, self.width

    @nn.nowrap
    def blocks(self) -> list[Block]:
        return [
            Block(_add_positions, "embeddings."),
            *(layer_block(self.layer, index) for index in range(self.depth - 1)),
            layer_block(self.layer, self.depth - 1, keep=slice(-1, None)),
            Block(_project),
        ]


def embed_texts(
    texts: Sequence[str],
    weights: str = "pretrained",
    name: str = "siglip2_base",
    *,
    keep: bool = False,
) -> np.ndarray:
    """Unit vectors float32[len(texts), W]. Case is ignored, and so is all after 63 tokens.

    Args:
      weights: "pretrained", "hf:owner/repo", or a safetensors file with tokenizer.json beside it.
      name: The image tower, whose sizes the text tower shares.
      keep: Hold the tower in memory for the next call that keeps it.
    """
    vision: Any = registry.encoder_spec(name).module
    tower = _TextTower(width=vision.width, depth=vision.depth, layer=vision.layer)
    if not len(texts):
        return np.zeros((0, tower.width), np.float32)
    path = registry.weights_file(name, weights)
    tokenizer = registry.weights_file(name, weights, beside="tokenizer.json")
    if path is None or tokenizer is None:
        raise FoproError("Random weights cannot read names. Use 'pretrained' or a SigLIP 2 file.")
    variables, reader = (_load_and_keep if keep else _load)(tower, path, tokenizer)
    ids, text_rows = np.unique(tokenize(texts, reader), axis=0, return_inverse=True)
    ids = np.pad(ids, ((0, -len(ids) % _BATCH), (0, 0)))
    used, places = np.unique(ids, return_inverse=True)
    table = read_rows(path, _TOKEN_TABLE, used)
    batches = places.reshape(-1, _BATCH, _LENGTH)
    vectors = np.concatenate([_encode(tower, variables, table[batch]) for batch in batches])
    return vectors[text_rows.ravel()]


def load_tokenizer(tokenizer_file: Path) -> Any:
    try:
        tokenizer = Tokenizer.from_file(str(tokenizer_file))
    except Exception as error:  # The library raises nothing narrower.
        raise FoproError(
            f"{tokenizer_file} cannot be read as a tokenizer ({error}). Download it again."
        ) from error
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # From 1.0 on.


def tokenize(texts: Sequence[str], tokenizer: Any) -> np.ndarray:
    """int32[len(texts), 64]: the tokens of each lower-cased text, the end token, then zeros."""
    ids = np.zeros((len(texts), _LENGTH), np.int32)
    for row, text in zip(ids, texts, strict=True):
        encoding = tokenizer.encode(text.lower().encode(errors="replace").decode())
        *words, end = encoding.ids[: sum(encoding.attention_mask)]
        tokens = [*words[: _LENGTH - 1], end]
        row[: len(tokens)] = tokens
    return ids


def _load(tower: Encoder, path: Path, tokenizer_file: Path) -> tuple[Variables, Any]:
    """The tokenizer, and all variables but the token table, which is two thirds of the tower."""
    state = read_state_dict(path, lambda key: key.startswith(_PREFIX) and key != _TOKEN_TABLE)
    slots = torch_import.torch_slots(tower, _LENGTH)
    variables = torch_import.fill_slots(slots, state, _PREFIX, "SigLIP 2's text tower", str(path))
    return variables, load_tokenizer(tokenizer_file)


_load_and_keep = functools.lru_cache(1)(_load)


@functools.partial(jax.jit, static_argnums=0)
def _encode(tower: Encoder, variables: Variables, tokens: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        vectors = jnp.asarray(tower.apply(variables, tokens))
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)
