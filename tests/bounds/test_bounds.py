import numpy as np
import pytest
from helpers import SIMULATION_1, SIMULATION_2

import jaxbandits as jb
from jaxbandits import bounds


@pytest.mark.parametrize(
    ("means", "choose", "rate"),
    [(SIMULATION_1, 2, 12.9959), (SIMULATION_2, 3, 3.9871), (np.arange(1, 10) / 10, 1, 7.5165)],
)
def test_published_coefficients(means, choose, rate):
    assert bounds.regret_rate(jb.Bernoulli(means), choose) == pytest.approx(rate, abs=5e-5)


def test_curves_have_instances_then_times_then_arms():
    arms, t = jb.Gaussian([[1, 0.5, 0], [1, 1, 0]], sigma=2), np.array([10, 100, 1000, 1e4])
    f = np.log(t) + 3 * np.log(np.log(t))
    np.testing.assert_allclose(bounds.regret(arms, t, c=3), np.outer([16 + 8, 8], f))
    np.testing.assert_allclose(bounds.draws(arms, t, c=3)[0], np.outer(f, [np.nan, 32, 8]))


def test_means_of_zero_and_one_give_no_nan():
    assert bounds.regret_rate(jb.Bernoulli([[0, 1], [0, 0], [1, 1]])).tolist() == [0, 0, 0]
    assert bounds.regret_rate(jb.FiniteSupport([0, 1], [[1, 0], [0, 1]])) == 0
    assert bounds.regret_rate(jb.Poisson([0, 2])) == pytest.approx(1)
    assert bounds.regret_rate(jb.Exponential([1, 2])) == pytest.approx(1 / (np.log(2) - 0.5))


def test_split():
    assert np.array(bounds.split(jb.Bernoulli(SIMULATION_1), 2)).argmax(0).tolist() == [0, 1, 1, 2, 2]


def test_gap_bounds_are_in_the_rewards_units():
    unit, tenfold, n = jb.Bernoulli([[0.5, 0.4, 0.5]]), jb.Binomial([5, 4, 5], trials=10), [100, 1e6]
    np.testing.assert_allclose(bounds.moss_by_gaps(unit, n), [[690, 690 * np.log(1e4 / 3)]])
    np.testing.assert_allclose(bounds.ucb1_by_gaps(tenfold, n), 1000 * np.log(n))
    with pytest.raises(ValueError, match="bounded"):
        bounds.ucb1_by_gaps(jb.Gaussian([0, 1]), 10)
