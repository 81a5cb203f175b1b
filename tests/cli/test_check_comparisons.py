"""The check's statistical tests on synthetic samples: their false-alarm probability and their power."""

import math

import numpy as np
import pytest
from scipy import stats

from jaxbandits.cli.check import comparisons
from jaxbandits.cli.check.cases import Case, KnownRegret
from jaxbandits.cli.check.sampling import Sample, estimate_round_rate

KNOWN = KnownRegret(runs=40_000, mean=50, stderr=0.05, low=20, high=80)


def draw_sample(run_count, shift=0.0, seed=0):
    """Regrets with the standard deviation of `KNOWN`, and pulls that identify each run."""
    regrets = np.random.default_rng(seed).normal(KNOWN.mean + shift, 10, (2, run_count))
    return Sample(regrets, (1000 * regrets[..., None]).astype(int))


@pytest.mark.parametrize("run_count", [128, 2048, 16_384])
@pytest.mark.parametrize("probability", [0.001, 0.01, 0.5])
def test_false_alarms_are_rare_even_if_the_regret_comes_from_rare_runs(probability, run_count):
    # The regret is 1 with this probability and otherwise 0, so the sum over runs is exactly binomial.
    deviation, known_run_count = math.sqrt(probability * (1 - probability)), 10**12
    known = KnownRegret(known_run_count, probability, deviation / math.sqrt(known_run_count), 0, 1)
    tolerance = comparisons.compute_tolerance(known, run_count, known.runs)
    sums = np.arange(run_count + 1)
    alarms = sums[abs(sums / run_count - probability) > tolerance]
    assert 0 < stats.binom.pmf(alarms, run_count, probability).sum() < comparisons.FALSE_ALARM_PROBABILITY


def test_paired_false_alarms_are_rare():
    run_count, known = 200, KNOWN._replace(stderr=0)
    other, signs = Sample(np.full((1, run_count), 50.0), None), np.arange(run_count)[None]
    alarms = [
        positive_count
        for positive_count in range(run_count + 1)
        if comparisons.find_paired_mismatch(Sample(np.where(signs < positive_count, 51, 49), None), other, "xla", known)
    ]
    assert 1e-9 < stats.binom.pmf(alarms, run_count, 0.5).sum() < comparisons.FALSE_ALARM_PROBABILITY


@pytest.mark.parametrize(("shift", "is_mismatch"), [(0, False), (1, True), (-1, True)])
def test_a_shift_of_a_tenth_of_a_standard_deviation_is_detected(shift, is_mismatch):
    sample, independent = draw_sample(8192, shift), draw_sample(8192, seed=1)
    assert bool(comparisons.find_known_mismatch(sample, KNOWN)) == is_mismatch
    assert bool(comparisons.find_independent_mismatch(sample, independent, "reference", KNOWN)) == is_mismatch


def test_one_extreme_run_is_no_mismatch():
    sample = draw_sample(64)
    sample.regrets[0, 0] = 10**6
    assert comparisons.find_known_mismatch(sample, KNOWN) is None


def test_paired_runs_detect_a_shift_that_the_known_regret_does_not():
    sample, other = draw_sample(512, 0.2), draw_sample(64)
    sample.regrets[:, :64] = other.regrets + 0.2
    assert comparisons.find_known_mismatch(sample, KNOWN) is None
    assert "same runs of xla by +0.2" in comparisons.find_paired_mismatch(sample, other, "xla", KNOWN)


@pytest.mark.parametrize(("diverged_count", "is_mismatch"), [(0, False), (350, False), (400, True), (500, True)])
def test_too_few_identical_runs_are_detected(diverged_count, is_mismatch):
    sample, other = draw_sample(500), draw_sample(500)
    sample.pulls[:, :diverged_count] += 1
    assert bool(comparisons.find_divergence(sample, other, "xla")) == is_mismatch


@pytest.mark.parametrize(
    ("pulls", "regret"), [([8, 2], 0.5), ([9, 2], 0.4), ([11, -1], -0.2), ([8, 2], np.nan), ([0, 0], 0)]
)
def test_one_invalid_run_is_detected(pulls, regret):
    case = Case(None, (0.5, 0.3), choose=1, pull=1, horizon=10, known=KNOWN)
    sample = Sample(np.full((2, 100), 0.4), np.tile([8, 2], (2, 100, 1)))
    assert comparisons.find_invalid_runs(sample, case) is None
    sample.pulls[1, 37], sample.regrets[1, 37] = pulls, regret
    assert "1 of 200 runs" in comparisons.find_invalid_runs(sample, case)
    assert comparisons.find_invalid_runs(sample, case).endswith("run 37")


@pytest.mark.parametrize("expected_rate", [100, 10**5, 10**9])
def test_the_round_rate_excludes_the_fixed_cost(expected_rate):
    def time_horizon(horizon):
        return 0.3 + horizon / expected_rate

    assert estimate_round_rate(time_horizon, 1000, time_horizon(1000), 0.5) == pytest.approx(expected_rate)
