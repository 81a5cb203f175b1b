import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_mean, for_each, streams
from scipy import special, stats

from jaxbandits import families
from jaxbandits.backends.choice import REFERENCE
from jaxbandits.numerics import continuous, discrete, keys
from jaxbandits.numerics.dispatch import plain
from jaxbandits.numerics.keys import Stream, below

DRAWS = 100_000

pytestmark = pytest.mark.usefixtures("cpu_rules")


def draw(sampler, *parameters, count=DRAWS):
    parameters = [jnp.asarray(x, float) for x in parameters]
    return np.asarray(for_each(lambda stream: sampler(stream, *parameters), streams(count)), np.float64)


def assert_uniform(values):
    assert stats.kstest(values, "uniform").pvalue > 1e-4


def beta_cdf(logit, alpha, beta):
    """Through the smaller tail, and by its power law where the draw itself would underflow."""
    a, b, log = np.where(logit < 0, alpha, beta), np.where(logit < 0, beta, alpha), -np.logaddexp(0, np.abs(logit))
    power_law = np.exp(np.minimum(a * log - np.log(a) - special.betaln(a, b), 0))
    tail = np.where(log < -600, power_law, special.betainc(a, b, np.exp(log)))
    return np.where(logit < 0, tail, 1 - tail)


def test_branches_are_independent(any_rules):
    words = np.array(
        jax.jit(lambda x: x.branch(jnp.arange(3)[:, None]).at(0).first)(jax.tree.map(lambda x: x[None], streams(DRAWS)))
    )
    for shift in (0, 14, 29):
        cells = ((words >> shift) & 7).T @ [1, 8, 64]
        assert stats.chisquare(np.bincount(cells, minlength=512)).pvalue > 1e-4


def test_below_is_the_upper_half_of_the_product():
    words, bounds = np.array(streams(DRAWS), np.uint64)
    drawn = np.asarray(below(words.astype(np.uint32), (bounds >> 1).astype(np.int32)))
    assert (drawn == words * (bounds >> 1) >> 32).all()


def test_counters_past_32_bits_give_new_streams(float64):
    stream = jax.tree.map(lambda x: x[0], streams(1))
    assert len(set(stream.at(jnp.array([5, 5 + 2**32, 5 + 2**40])).first.tolist())) == 3


@pytest.mark.slow
def test_beta_draws_follow_scipy(either_precision):
    shapes = [(1, 1), (0.5, 0.5), (0.01, 0.01), (2, 1e6), (1e7, 1e7), (1e6, 1), (3, 0.2), (2, 5), (40, 9)]
    logits = draw(continuous.logit_beta, *np.transpose(shapes))
    assert np.isfinite(logits).all()
    uniforms = np.array([beta_cdf(column, *shape) for column, shape in zip(logits.T, shapes, strict=True)])
    for row in uniforms:
        assert_uniform(row)
    assert np.abs(np.corrcoef(uniforms) - np.eye(len(shapes))).max() < 4.5 / np.sqrt(DRAWS)


@pytest.mark.slow
def test_beta_draws_follow_jax():
    ours = special.expit(draw(continuous.logit_beta, [2.0], [5.0])[:, 0])
    assert stats.ks_2samp(ours, jax.random.beta(jax.random.key(1), 2.0, 5.0, (DRAWS,))).pvalue > 1e-4


def test_rejected_beta_draws_are_redrawn_exactly():
    # With 9% rejected at (1, 1), a bias of a twentieth of that shows here.
    uniforms = special.expit(draw(continuous.logit_beta, np.ones(100), np.ones(100), count=40_000)).ravel()
    assert stats.chisquare(np.histogram(uniforms, 50, (0, 1))[0]).pvalue > 1e-4


@pytest.mark.slow
def test_every_back_end_draws_by_the_same_attempts(any_rules, monkeypatch):
    def logits():
        return draw(continuous.logit_beta, [1, 0.3, 40, 2], [1, 2, 0.5, 9], count=2000)

    # With one generator for all, the rules differ only in how they find the first accepted attempt.
    monkeypatch.setattr(keys, "random_words", plain(keys.random_words))
    ours = logits()
    with REFERENCE.rules.in_use():
        assert np.isclose(ours, logits(), 1e-3, 1e-4).mean() > 0.9995


@pytest.mark.slow
@pytest.mark.exhaustive
def test_gamma_and_normal_draws(either_precision):
    shapes = np.array([0.1, 1, 2.5, 1e4])
    for column, shape in zip(draw(continuous.log_gamma, shapes).T, shapes, strict=True):
        assert_uniform(stats.loggamma.cdf(column, shape))
    normals = draw(continuous.normal, count=2_000_000)
    assert_uniform(stats.norm.cdf(normals))
    assert_mean(np.abs(normals) > 3.5, 2 * stats.norm.sf(3.5))


def assert_follows(counts, distribution):
    assert np.all(counts == np.round(counts))
    blur = np.random.default_rng(0).random(len(counts))
    uniforms = distribution.cdf(counts - 1) + blur * distribution.pmf(counts)
    assert_uniform(uniforms)
    assert stats.chisquare(np.histogram(uniforms, 200, (0, 1))[0]).pvalue > 1e-4


@pytest.mark.slow
@pytest.mark.exhaustive
def test_binomial_draws(either_precision):
    cases = [(2, 0.3), (19, 0.5), (20, 0.5), (25, 0.6), (1000, 0.0099), (1000, 0.011), (1000, 0.999), (1e7, 0.3)]
    cases += [(1e12, 0.4), (1e15, 0.5), (1e15, 3e-15), (1e13, 1 - 1e-11)] * either_precision
    trials, rate = np.transpose([*cases, (0, 0.4), (7, 0), (7, 1)])
    counts = draw(lambda stream, *x: discrete.binomial(stream.at(jnp.arange(len(rate))), *x), trials, rate, 1 - rate)
    for column, (n, p) in zip(counts.T, cases, strict=False):
        if n * p * (1 - p) > 1e10:
            assert_uniform(stats.norm.cdf(column, n * p, np.sqrt(n * p * (1 - p))))
        else:
            assert_follows(column, stats.binom(int(n), p))
    assert (counts[:, -3:] == [0, 0, 7]).all()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_poisson_draws(either_precision):
    means = [1e-3, 0.7, 9.99, 10, 55.5, 1e4, 1e7]
    counts = draw(lambda stream, x: discrete.poisson(stream.at(jnp.arange(len(x))), x), [*means, 0])
    for column, mean in zip(counts.T, means, strict=False):
        assert_follows(column, stats.poisson(mean))
    assert not counts[:, -1].any()


@pytest.mark.slow
def test_subset_counts_have_the_right_moments(float64):
    counts = draw(lambda stream: discrete.subset_counts(stream, jnp.asarray(100), 5, 2), count=20_000)
    assert (counts.sum(1) == 200).all()
    assert_mean(counts, 40)
    centred = counts - 40
    assert_mean(centred**2, 100 * 0.4 * 0.6)
    assert_mean(centred * np.roll(centred, 2, 1), 100 * (2 / 20 - 0.16))


@pytest.mark.parametrize("mean", [1e-6, 1 - 1e-6])
def test_rare_bernoulli_outcomes_have_the_right_threshold(mean):
    # Words in even steps measure the rate exactly; a float32 uniform would be 7% off.
    steps = np.arange(10_000, dtype=np.uint32)
    keys = jax.random.wrap_key_data(np.stack([steps, steps * 0], -1))
    means = np.full(len(steps), mean, np.float32)
    family = families.Bernoulli()
    paid = family.sample_encoded(Stream.of(keys), family.encode(means, (mean - means.astype(float)).astype(np.float32)))
    assert np.sum(np.asarray(paid) == (mean < 0.5)) / 2**32 == pytest.approx(1e-6, rel=1e-3)


@pytest.mark.parametrize(("rate", "law"), [(0, stats.poisson(9.9)), (0.01, stats.binom(990, 0.01))])
def test_inversion_reaches_the_rare_counts_past_its_unrolled_steps(rate, law, float64, any_rules):
    counts = np.arange(1, 34)
    # Each uniform lies between two tails, so SciPy's quantile is the count itself.
    uniforms = np.sqrt(law.sf(counts) * law.sf(counts - 1))[:, None]
    drawn = for_each(discrete._invert, uniforms, np.full_like(uniforms, 9.9), np.full_like(uniforms, rate))
    assert drawn.ravel().tolist() == counts.tolist()
