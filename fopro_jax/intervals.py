"""Confidence intervals."""

import math


def wilson(share: float, count: float) -> tuple[float, float]:
    """The 95% interval of a share p of n trials, with k = 1.96^2 / n.

    (p + k / 2 +- sqrt(k p (1 - p) + k^2 / 4)) / (1 + k)
    """
    k = 1.96**2 / count
    middle, half = share + k / 2, math.sqrt(k * share * (1 - share) + k**2 / 4)
    return max(0.0, float(middle - half) / (1 + k)), min(1.0, float(middle + half) / (1 + k))
