"""From beliefs to verdicts: keep, relabel when sure, and otherwise drop."""

import numpy as np

from fopro_jax.data.roster import OUTLIER, Judgement, Reason
from fopro_jax.recipe.judging import Beliefs

_KEEP, _SURE = 0.6, 0.95


def decide(beliefs: Beliefs) -> Judgement:
    """About the web files."""
    candidates, shares = beliefs.candidates, beliefs.shares
    best = shares.argmax(axis=1)
    likeliest, own = candidates[np.arange(len(best)), best], shares[:, 0]
    # A stranger is more like some class than the others. Only a typical picture of it may move.
    is_sure = (shares.max(axis=1) > _SURE) & beliefs.typical
    labels = np.select([own > _KEEP, is_sure], [candidates[:, 0], likeliest], OUTLIER)
    is_rival = (best > 0) & (shares.max(axis=1) > 1 - shares.sum(axis=1))
    reasons = np.select(
        [~beliefs.judged, beliefs.off_topic, is_rival],
        [Reason.NOT_JUDGED, Reason.OFF_TOPIC, Reason.UNSURE],
        Reason.NONE,
    )
    return Judgement(labels, own, likeliest, reasons, np.ones(len(own), bool))
