"""The web files' space, which outlasts new trusted photos, new names and most corrections.

Its whitening and its search for neighbours are half of the work of judging, so they are cached.
"""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from fopro_jax.cache import code_digest
from fopro_jax.data.roster import OUTLIER, Role
from fopro_jax.formats.array_cache import remember_arrays
from fopro_jax.recipe.likeness import Geometry, Space, fit_geometry
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.streaming import HOST_ROWS, slices


def lasting_space(rows: Rows, drops: np.ndarray) -> Space:
    """That of the web rows. The rows in `drops` still shape it, as the recipe's own drops do."""
    web, counts = rows.of(Role.WEB), rows.counts | np.isin(np.arange(len(rows)), drops)
    shaping = dataclasses.replace(rows, counts=counts).of(Role.WEB)
    given = web.widths, web.acuity, web.classes, web.labels, shaping.counts
    features = (web.features[part] for part in slices(len(web), HOST_ROWS))
    arrays = remember_arrays(
        f"geometry {code_digest('recipe/*.py', 'vectors.py')}",
        itertools.chain(given, features),
        lambda: fit_geometry(shaping),
    )
    return Space.of(web, Geometry(*arrays))


def lone_drops(
    answers: dict[int, int], contents: Sequence[str], groups: dict[int, int]
) -> np.ndarray:
    """The files that the user has dropped, but for copies, which would condemn their twins."""
    dropped = [row for row, said in answers.items() if said == OUTLIER and row not in groups]
    files = collections.Counter(contents if dropped else ())
    return np.array([row for row in dropped if files[contents[row]] == 1], int)
