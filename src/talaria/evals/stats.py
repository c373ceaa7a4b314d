"""The confidence interval and the significance test used in reports."""

import math
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from statistics import NormalDist


def compute_wilson_interval(successes: int, runs: int, confidence: float = 0.95) -> tuple[float, float]:
    """Return the Wilson score interval for the success rate `successes / runs`."""
    if not runs:
        return 0.0, 1.0
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    rate = successes / runs
    center = (rate + z * z / (2 * runs)) / (1 + z * z / runs)
    margin = z * math.sqrt(rate * (1 - rate) / runs + z * z / (4 * runs * runs)) / (1 + z * z / runs)
    return center - margin if successes else 0.0, center + margin if successes < runs else 1.0


def compute_paired_p_value(differences: Iterable[Fraction]) -> float:
    """Return the p-value of an exact two-sided permutation test on per-task `differences` in success rate.

    The task is the sampling unit, so repeating a deterministic model adds no false evidence. With one trial per task
    this is McNemar's exact test.
    """
    nonzero = [difference for difference in differences if difference]
    scale = math.lcm(*(difference.denominator for difference in nonzero))
    magnitude_counts = Counter(int(abs(difference) * scale) for difference in nonzero)
    distribution = {0: 1.0}  # probability of each sum under random signs
    for magnitude, count in magnitude_counts.items():
        binomial = [(magnitude * (2 * k - count), math.comb(count, k) / 2**count) for k in range(count + 1)]
        convolved: dict[int, float] = {}
        for total, probability in distribution.items():
            for offset, weight in binomial:
                convolved[total + offset] = convolved.get(total + offset, 0) + probability * weight
        distribution = convolved
    observed = abs(int(sum(nonzero) * scale))
    return min(math.fsum(probability for total, probability in distribution.items() if abs(total) >= observed), 1.0)
