import random
from fractions import Fraction

import pytest

from talaria.evals.stats import compute_paired_p_value, compute_wilson_interval

scipy = pytest.importorskip("scipy.stats")


def test_wilson_intervals_agree_with_scipy():
    for runs in (1, 2, 15, 30, 1000):
        for successes in range(0, runs + 1, runs // 31 + 1):
            expected = scipy.binomtest(successes, runs).proportion_ci(method="wilson")
            assert compute_wilson_interval(successes, runs) == pytest.approx(tuple(expected), abs=1e-12)


@pytest.mark.parametrize(("won", "lost"), [(1, 0), (5, 0), (6, 0), (3, 3), (9, 2), (2, 9), (700, 640)])
def test_p_value_with_one_trial_per_task_matches_mcnemar(won, lost):
    differences = [Fraction(1)] * won + [Fraction(-1)] * lost + [Fraction(0)] * 7
    assert compute_paired_p_value(differences) == pytest.approx(scipy.binomtest(won, won + lost).pvalue, abs=1e-12)


def test_p_value_with_repeats_matches_the_exact_permutation_test():
    rng = random.Random(9)
    for _ in range(12):
        differences = [Fraction(rng.randint(0, 3), 3) - Fraction(rng.randint(0, 2), 4) for _ in range(8)]
        twelfths = [int(difference * 12) for difference in differences]
        expected = scipy.permutation_test([twelfths], lambda x, axis: x.sum(axis), permutation_type="samples")
        assert compute_paired_p_value(differences) == pytest.approx(expected.pvalue, abs=1e-12)


def test_no_data_gives_p_value_1_and_the_full_interval():
    assert compute_paired_p_value([]) == 1
    assert compute_paired_p_value([Fraction(0)]) == 1
    assert compute_wilson_interval(0, 0) == (0, 1)
