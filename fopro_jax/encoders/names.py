"""Class names to vectors."""

import collections
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fopro_jax.encoders.registry import encoder_spec, weights_fingerprint
from fopro_jax.encoders.word_vectors import read_word_vectors
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.value_cache import ValueCache
from fopro_jax.vectors import unit_rows

NAME_ENCODER = "siglip2_base"  # What a feature file records for the vectors of `embed_names`.

_NUMBERING = re.compile(r"^(n\d{8}[-_. ]|\d+[.)] ?(?!\d)|0\d+[-_ ])")


def embed_names(
    names: Sequence[str], word_vectors: str | Path | None = None, weights: str = "pretrained"
) -> np.ndarray:
    """Unit vectors [len(names), e], from SigLIP 2 with `weights` or a word2vec or GloVe file."""
    texts = [readable(name) for name in names]
    if word_vectors:
        return _from_word_vectors(texts, word_vectors)
    return text_vectors(texts, weights)


def centre_names(vectors: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Unit vectors [n, e], measured from the mean of the `known` [m, e].

    SigLIP 2 puts all names in a narrow cone. This spreads them out, so that cosines between names
    tell them apart.
    """
    return unit_rows(vectors - known.mean(0))


def readable(name: str) -> str:
    """`001.Black_footed_Albatross` becomes `Black footed Albatross`."""
    name = name.encode(errors="replace").decode()  # A folder's name need not be UTF-8.
    return " ".join(_NUMBERING.sub("", name).replace("_", " ").split()) or name


def are_meaningful(names: Sequence[str]) -> bool:
    """Whether most names are words, not ids such as n01532829, 00012 or Greek_character07."""
    stems = [" ".join(re.findall(r"[^\W\d_]+", name.casefold())) for name in names]
    uses = collections.Counter(stems)
    is_id = [
        bool(re.search(r"\d", name)) and (uses[stem] > 1 or bool(re.fullmatch(r"[a-f ]*|n", stem)))
        for name, stem in zip(names, stems, strict=True)
    ]
    return 2 * sum(is_id) < len(names)


def text_vectors(
    texts: Sequence[str], weights: str, name: str = NAME_ENCODER, *, keep: bool = False
) -> np.ndarray:
    """As `embed_texts`, but each is computed once and cached. To load the tower takes seconds."""
    recipe = f"text {weights_fingerprint(name, weights, 0)} {encoder_spec(name).cache_version}"
    with contextlib.closing(ValueCache(recipe)) as cache:
        known = {text: cache.get(text.encode()) for text in texts}
        if missing := [text for text in known if known[text] is None]:
            from fopro_jax.encoders.siglip_text import embed_texts

            vectors = embed_texts(missing, weights, name, keep=keep)
            for text, vector in zip(missing, vectors, strict=True):
                known[text] = value = vector.astype(np.float32).tobytes()
                cache.put(text.encode(), value)
    return np.stack([np.frombuffer(known[text] or b"", np.float32) for text in texts])


def _from_word_vectors(texts: Sequence[str], path: str | Path) -> np.ndarray:
    """The vector of the whole phrase if the file has one, else the mean over its known words."""

    def spellings(word: str) -> tuple[str, ...]:
        return word, word.lower(), word.title()

    phrases = [text.replace(" ", "_") for text in texts]
    words = [re.findall(r"\w+", text) for text in texts]
    wanted = {form for word in set(phrases).union(*words) for form in spellings(word)}
    table = read_word_vectors(path, wanted)
    table = {
        word: vector / np.linalg.norm(vector) for word, vector in table.items() if vector.any()
    }

    def known(parts: Sequence[str]) -> list[np.ndarray]:
        forms = ([form for form in spellings(part) if form in table] for part in parts)
        return [table[found[0]] for found in forms if found]

    found = [known([phrase]) or known(parts) for phrase, parts in zip(phrases, words, strict=True)]
    if missing := [text for text, vectors in zip(texts, found, strict=True) if not vectors]:
        raise FoproError(
            f"{path} has no vector for any word of {first_few(missing, 20)}. Give these classes "
            "other names in a name map (--names FILE), or leave out --word-vectors."
        )
    means = np.stack([np.mean(vectors, axis=0) for vectors in found])
    return means / np.linalg.norm(means, axis=1, keepdims=True)
