import numpy as np
import pytest
from scipy import optimize, special

import jaxbandits as jb

DELTA_DIVERGENCE = 0.9 * np.log(19)


@pytest.mark.parametrize("choose", [1, 3, 999])
def test_1000_gaussian_arms_with_one_gap_match_the_closed_form(choose):
    """With N pulls of each best arm and M of each other, the constraint is 1 / N + 1 / M <= gap^2 / 2."""
    means = np.where(np.arange(1000) < choose, 0.5, 0)
    expected = 8 * (np.sqrt(choose) + np.sqrt(1000 - choose)) ** 2 * DELTA_DIVERGENCE
    assert jb.bounds.stopping_time(jb.Gaussian(means), 0.05, choose, 1) == pytest.approx(expected, rel=1e-8)


def test_1000_gaussian_arms_of_any_scale_match_a_scalar_search():
    generator = np.random.default_rng(0)
    means, variances = np.sort(generator.normal(size=1000))[::-1], 10 ** generator.uniform(-6, 6, 1000)
    limits = (means[0] - means[1:]) ** 2 / 2

    def compute_total(logit):
        best_variance = limits.min() * special.expit(logit)
        return variances[0] / best_variance + (variances[1:] / (limits - best_variance)).sum()

    expected = optimize.minimize_scalar(compute_total, bounds=(-30, 30), options={"xatol": 1e-9}).fun
    actual = jb.bounds.stopping_time(jb.Gaussian(means, np.sqrt(variances)), 0.05)
    assert actual == pytest.approx(expected * DELTA_DIVERGENCE, rel=1e-8)


def test_two_of_four_bernoulli_arms_match_slsqp():
    means = np.array([1, 0.6, 0.45, 0])

    def compute_margins(pulls):
        a, b = np.array([0, 0, 1, 1]), np.array([2, 3, 2, 3])
        pooled = (pulls[a] * means[a] + pulls[b] * means[b]) / (pulls[a] + pulls[b])
        divergences = [special.rel_entr(means[i], pooled) + special.rel_entr(1 - means[i], 1 - pooled) for i in (a, b)]
        return pulls[a] * divergences[0] + pulls[b] * divergences[1] - 1

    constraint = {"type": "ineq", "fun": compute_margins}
    expected = optimize.minimize(np.sum, np.full(4, 50.0), bounds=[(0.01, None)] * 4, constraints=constraint, tol=1e-10)
    actual = jb.bounds.stopping_time(jb.Bernoulli(means), 0.05, 2)
    assert actual == pytest.approx(expected.fun * DELTA_DIVERGENCE / 2, rel=1e-6)
