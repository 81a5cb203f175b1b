import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from helpers import game_of
from scipy import optimize, special

import jaxbandits as jb
from jaxbandits import families
from jaxbandits.families import finite
from jaxbandits.families.joint import joint_rank
from jaxbandits.numerics.floats import epsilon

pytestmark = pytest.mark.usefixtures("cpu_rules")

mp.mp.dps = 40


def xlog(p, q):
    return p * mp.log(p / q) if p else mp.mpf(0)


def root(increasing, low, high, steps=70):
    low, high = mp.mpf(low), mp.mpf(high)
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (low, middle) if increasing(middle) > 0 else (middle, high)
    return low


def bernoulli_rank(successes, pulls, budget):
    """-log(1 - bound)."""
    p = mp.mpf(successes) / pulls
    start = -mp.log1p(-p)

    def excess(log_stretch):
        y = start + mp.exp(log_stretch)
        return pulls * (xlog(p, -mp.expm1(-y)) + (1 - p) * (y - start)) - budget

    return start + mp.exp(root(excess, -40, 8, 50))


@pytest.mark.slow
def test_bernoulli_bound_matches_mpmath(either_precision):
    means = [0, 1e-6, 1e-3, 0.1, 0.5, 0.9, 0.999, 1 - 1e-6]
    counts = {(min(round(p * n), n - 1), n) for p in means for n in (1, 2, 3, 10, 100, 10**4, 10**6, 10**9)}
    cases = [(*count, budget) for count in sorted(counts) for budget in (0.01, 1.1, 12, 150)]
    successes, pulls, budgets = map(np.array, zip(*cases, strict=True))
    exact = np.array([float(bernoulli_rank(*case)) for case in cases])
    ranks = jax.jit(families.Bernoulli().bound_rank)(jb.Statistics.of(pulls, successes), budgets)
    stretch = exact + np.log1p(-successes / pulls)
    assert np.all(np.abs(ranks - exact) <= 1e-5 * stretch + 4 * epsilon() * exact)
    bounds, wanted = families.Bernoulli().upper_bound(successes / pulls, budgets / pulls), -np.expm1(-exact)
    assert np.all(np.abs(bounds - wanted) <= 1e-5 * (wanted - successes / pulls) + 2 * epsilon() * wanted)


@pytest.mark.slow
def test_published_bernoulli_values():
    family = families.Bernoulli()
    bounds = family.upper_bound([0, 0.1, 0.5, 0.9, 1], 0.2)
    np.testing.assert_allclose(bounds, [0.181269, 0.378392, 0.787089, 0.994489, 1], atol=1e-6)
    assert family.kl(0, 0.001) == pytest.approx(0.0010005, rel=1e-6)
    assert jax.grad(family.upper_bound, 1)(0.5, 0.2) == pytest.approx(0.583722, rel=1e-5)
    assert family.upper_bound(0.3, 0) == pytest.approx(0.3)


@pytest.mark.slow
def test_bounds_that_round_to_one_keep_their_order():
    ranks = families.Bernoulli().bound_rank(jb.Statistics.of([2, 2, 2], [1, 1, 2]), jnp.array([17.0, 24.0, 1.0]))
    assert ranks[0] < ranks[1] < ranks[2]


class SlowPoisson(families.Poisson):
    solve_upper_bound = families.Family.solve_upper_bound


FAMILIES = {
    "binomial": (families.Binomial(7), lambda p, q: xlog(p, q) + xlog(7 - p, 7 - q), 7 - 1e-14),
    "gaussian": (families.Gaussian(3), lambda p, q: (p - q) ** 2 / 18, 1e3),
    "poisson": (families.Poisson(), lambda p, q: xlog(p, q) + q - p, 1e3),
    "gamma": (families.Gamma(2.5), lambda p, q: 2.5 * (p / q - 1 - mp.log(p / q)), 1e4),
    "by bisection": (SlowPoisson(), lambda p, q: xlog(p, q) + q - p, 1e3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_and_its_derivatives_match_mpmath(name):
    family, kl, top = FAMILIES[name]
    means, levels = np.array(list(itertools.product([2.0**-13, 0.5, 6.0], [1e-8, 1e-3, 0.3, 4]))).T
    exact = [root(lambda q, p=p, d=d: kl(mp.mpf(p), q) - d, p, top) for p, d in zip(means, levels, strict=True)]
    bounds, (by_mean, by_level) = jax.jit(jax.vmap(jax.value_and_grad(family.upper_bound, (0, 1))))(means, levels)
    wanted = np.array(exact, float)
    assert np.all(np.abs(bounds - wanted) <= 1e-3 * (wanted - means) + 2 * epsilon() * wanted)
    slopes = np.array(
        [[mp.diff(kl, (p, q), order) for order in ((1, 0), (0, 1))] for p, q in zip(means, exact, strict=True)], float
    )
    np.testing.assert_allclose(by_level, 1 / slopes[:, 1], rtol=1e-2)
    np.testing.assert_allclose(by_mean, -slopes[:, 0] / slopes[:, 1], rtol=1e-2)
    np.testing.assert_allclose(
        family.kl(means, means * 1.125), [float(kl(p, p * mp.mpf(1.125))) for p in means], rtol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", [families.Bernoulli(), families.Poisson(), families.Gamma(), families.Gaussian()])
def test_gradients_are_finite_at_the_edges(family):
    means, levels = np.array(list(itertools.product([0.0, 0.5, 1.0], [0.0, 0.2, 50.0]))).T
    assert np.isfinite(jax.vmap(jax.grad(family.upper_bound, (0, 1)))(means, levels)).all()
    game, seen = game_of(jb.Bernoulli([0.5] * 4), 100), jb.Statistics.of([0, 3, 3, 3], [0.0, 0, 3, 1])

    def finite_scores(c):
        scores = jb.KLCUCB(c=c, family=family).scores(seen, 50, game)
        return jnp.where(jnp.isfinite(scores), scores, 0).sum()

    assert 0 < jax.jit(jax.grad(finite_scores))(1.0) < np.inf


def escb_bound(arms, budget):
    """The sums of q and of 1 - q, by bisection on the multiplier."""

    def solve(log_price):
        for successes, pulls in arms:
            p, weight = mp.mpf(successes) / pulls, mp.exp(log_price) * pulls
            rest = 2 * weight * (1 - p) / (weight + 1 + mp.sqrt((weight - 1) ** 2 + 4 * p * weight))
            yield pulls * (xlog(p, 1 - rest) + xlog(1 - p, rest)), rest

    price = root(lambda x: budget - sum(spent for spent, _ in solve(x)), -120, 20, 60)
    rest = sum(rest for _, rest in solve(price))
    return len(arms) - rest, rest


@pytest.mark.slow
@pytest.mark.parametrize("start", [0.1, 1e-9])
def test_escb_index_matches_mpmath(either_precision, start):
    arms = [
        (0, 1),
        (1, 2),
        (5, 5),
        (3, 10),
        (0, 10**4),
        (0, 10**9),
        (10**3, 10**9),
        (5 * 10**8, 10**9),
        (10**6 - 1, 10**6),
        (450, 1000),
    ]
    cases = [
        (pair, f)
        for pair in itertools.combinations_with_replacement(arms, 2)
        for f in (1.1, 45)
        if pair != ((5, 5),) * 2
    ]
    (successes, pulls), budgets = np.array([pair for pair, _ in cases]).T, np.array([f for _, f in cases])
    inputs = successes, pulls - successes, budgets, np.full(len(cases), start)
    ranks = np.asarray(jax.jit(joint_rank)(*(jnp.asarray(x, float) for x in inputs))[0], float)
    high, rest = np.array([escb_bound(*case) for case in cases], float).T
    bonus, exact = high - (successes / pulls).sum(0), np.log(high / rest)
    # An error in the rank moves the bound by this factor.
    allowed = 1e-3 * np.minimum(bonus / (high * rest / 2), 10) + 4 * epsilon() * (1 + np.abs(exact))
    assert np.all(np.abs(ranks - exact) <= allowed), [
        cases[i] for i in np.flatnonzero(~(np.abs(ranks - exact) <= allowed))
    ]


def convex_optimum(objective, constraint, start):
    constraints = [{"type": "eq", "fun": lambda q: q.sum() - 1}, {"type": "ineq", "fun": constraint}]
    options = {"ftol": 1e-13, "maxiter": 1000}
    return optimize.minimize(
        objective, start, method="SLSQP", bounds=[(1e-12, 1)] * len(start), constraints=constraints, options=options
    )


VALUES = np.array([0, 0.2, 0.5, 0.9, 1])
MASSES = np.array(
    [
        [0.2] * 5,
        [0.5, 0.3, 0.2, 0, 0],
        [0, 1, 0, 0, 0],
        [0, 0.1, 0.1, 0.8, 0],
        [0.9, 0, 0, 0.09, 0.01],
        [0.05, 0, 0, 0, 0.95],
    ]
)


@pytest.mark.slow
@pytest.mark.parametrize("level", [1e-3, 0.05, 1.0])
def test_empirical_bound_matches_a_convex_solver(level):
    levels = np.full(len(MASSES), level, np.float32)
    ranks = jax.jit(lambda *x: finite.solve(*x).rank(levels))(VALUES[:, None], MASSES.T, levels * 1.004)
    for masses, bound in zip(MASSES, -np.expm1(-np.asarray(ranks, float)), strict=True):
        best = convex_optimum(
            lambda q: -q @ VALUES, lambda q, p=masses: level - special.rel_entr(p, q).sum(), masses * 0.9995 + 1e-4
        )
        assert bound - masses @ VALUES == pytest.approx(-best.fun - masses @ VALUES, rel=3e-4)
        if masses[-1] == 0 and level == 1 and masses[3] == 0:
            assert best.x[-1] > 0.1, "this case should put mass on the unobserved top"


@pytest.mark.slow
@pytest.mark.exhaustive(but=["float32"])
def test_empirical_bound_on_two_values_is_the_bernoulli_bound(either_precision):
    cases = [(s, n, f) for n in (1, 2, 10, 10**4, 10**9) for s in {0, 1, n // 2, n - 1, n} for f in (0.3, 20.0)]
    successes, pulls, budgets = map(np.array, zip(*cases, strict=True))
    masses, levels = jnp.asarray([1 - successes / pulls, successes / pulls]), jnp.asarray(budgets / pulls)
    ranks = jax.jit(lambda *x: finite.solve(*x).rank(levels))(jnp.array([[0.0], [1.0]]), masses, levels)
    np.testing.assert_allclose(
        ranks, families.Bernoulli().bound_rank(jb.Statistics.of(pulls, successes), budgets), rtol=1e-5
    )


@pytest.mark.slow
def test_k_inf_matches_a_convex_solver():
    rates = jb.bounds.draw_rates(jb.FiniteSupport(VALUES * 4 + 1, MASSES))
    for masses, rate in zip(MASSES[:-1], rates, strict=False):
        best = convex_optimum(
            lambda q, p=masses: special.rel_entr(p, q).sum(), lambda q: q @ VALUES - 0.95, [0.01] * 4 + [0.96]
        )
        assert 1 / rate == pytest.approx(best.fun, rel=1e-5)
