"""Statistical tests of a sample of runs. Each `find_` function describes a mismatch, or returns None.

Regrets have heavy tails, so normal approximations understate the probability of a large deviation.
The tests clip the regrets to the known regret's interval, and use finite-sample tail bounds.
"""

import math

import numpy as np
from scipy import special

from jaxbandits.cli.check.cases import Case, KnownRegret
from jaxbandits.cli.check.sampling import Sample

FALSE_ALARM_PROBABILITY = 1e-6
"""For each test. A whole check makes fewer than 100."""

# Rounding decides between indices that are mathematically equal, which may shift the mean regret.
# This allowance is in standard deviations of one run's regret.
_ROUNDING_ALLOWANCE = 0.01
# With a shared generator, a run's pulls differ between correct back ends with at most this probability.
# ESCB has the most ties: a relative error of 1e-6 in its index changes 38% of the runs on 84 sets.
_MAX_DIVERGENCE_PROBABILITY = 0.7
_LOG_LEVEL = math.log(2 / FALSE_ALARM_PROBABILITY)


def compute_mean(sample: Sample, known: KnownRegret) -> float:
    return float(sample.regrets.clip(known.low, known.high).mean())


def compute_tolerance(known: KnownRegret, first_count: int, second_count: int) -> float:
    """Bernstein's bound on the difference between the clipped means of independent samples of these sizes."""
    variance = known.standard_deviation**2 * (1 / first_count + 1 / second_count)
    max_term = max(known.high - known.mean, known.mean - known.low) / min(first_count, second_count)
    linear_term = max_term * _LOG_LEVEL / 3
    bound = linear_term + math.sqrt(linear_term**2 + 2 * variance * _LOG_LEVEL)
    return bound + _ROUNDING_ALLOWANCE * known.standard_deviation


def compare_pulls(first: Sample, second: Sample) -> np.ndarray:
    """For each run that both samples have, whether its final pulls are identical."""
    run_count = min(first.pulls.shape[1], second.pulls.shape[1])
    return (first.pulls[:, :run_count] == second.pulls[:, :run_count]).all(-1)


def find_invalid_runs(sample: Sample, case: Case) -> str | None:
    """Exact identities of every run, which detect a fault in too few runs to move the mean."""
    valid = (sample.pulls >= 0).all(-1) & (sample.pulls.sum(-1) == case.horizon * case.pull)
    valid &= np.isfinite(sample.regrets)
    if case.pull == case.choose:
        means = np.array(case.means)
        gaps = np.sort(means)[-case.choose :].mean() - means
        valid &= np.isclose(sample.regrets, sample.pulls @ gaps, rtol=1e-4, atol=1e-2)
    if valid.all():
        return None
    return (
        f"in {np.count_nonzero(~valid):,} of {valid.size:,} runs the pulls contradict the horizon or the regret; "
        f"the first is run {np.argwhere(~valid)[0, 1]}"
    )


def find_known_mismatch(sample: Sample, known: KnownRegret) -> str | None:
    tolerance = compute_tolerance(known, sample.regrets.size, known.runs)
    return _describe_excess(compute_mean(sample, known) - known.mean, tolerance, "the known regret")


def find_independent_mismatch(sample: Sample, other: Sample, other_name: str, known: KnownRegret) -> str | None:
    """For back ends with different generators."""
    tolerance = compute_tolerance(known, sample.regrets.size, other.regrets.size)
    return _describe_excess(compute_mean(sample, known) - compute_mean(other, known), tolerance, other_name)


def find_divergence(sample: Sample, other: Sample, other_name: str) -> str | None:
    """For back ends with one generator: a binomial test of the number of identical runs."""
    identical = compare_pulls(sample, other)
    identical_count = int(identical.sum())
    if special.bdtr(identical_count, identical.size, 1 - _MAX_DIVERGENCE_PROBABILITY) > FALSE_ALARM_PROBABILITY:
        return None
    return f"only {identical_count:,} of {identical.size:,} runs are identical to those of {other_name}"


def find_paired_mismatch(sample: Sample, other: Sample, other_name: str, known: KnownRegret) -> str | None:
    """For back ends with one generator: Hoeffding's bound, if either sign of each run's difference is as likely."""
    run_count = min(sample.regrets.shape[1], other.regrets.shape[1])
    first, second = (each.regrets[:, :run_count].clip(known.low, known.high) for each in (sample, other))
    differences = first - second
    bound = math.sqrt(2 * _LOG_LEVEL * np.square(differences).sum()) / differences.size
    tolerance = bound + _ROUNDING_ALLOWANCE * known.standard_deviation
    return _describe_excess(differences.mean(), tolerance, f"the same runs of {other_name}")


def _describe_excess(difference: float, tolerance: float, other_name: str) -> str | None:
    if abs(difference) <= tolerance:
        return None
    return f"the mean regret differs from {other_name} by {difference:+.3g}; the tolerance is {tolerance:.3g}"
