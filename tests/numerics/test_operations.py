import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import for_each, streams
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats

from jaxbandits import ops
from jaxbandits.numerics import floats, ranking, selection
from jaxbandits.numerics.arms import put, take, total
from jaxbandits.numerics.sums import Sum

tie_breakers = jax.jit(ranking.tie_breakers, static_argnums=1)
top = jax.jit(ranking.top, static_argnums=1)


@pytest.mark.slow
@pytest.mark.parametrize(("arms", "count"), [(5, 2), (5, 5), (31, 3), (31, 20), (64, 33), (70, 70), (200, 1)])
@pytest.mark.exhaustive(but=["cpu-*", "*-31-3", "*-64-33"])
@settings(derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_top_sorts_by_score_then_priority(arms, count, data, any_rules):
    values = st.sampled_from([-np.inf, -1.0, -0.0, 0.0, 1.0, 1 + 2**-23, np.inf])
    scores = np.array(data.draw(st.lists(values, min_size=arms, max_size=arms)), np.float32)
    stream = jax.tree.map(lambda x: x[0], streams(1, data.draw(st.integers(0, 99))))
    priority = np.asarray(tie_breakers(stream, arms))
    assert set(top(scores, count, priority).tolist()) == set(np.lexsort((priority, scores))[-count:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arms", "count"), [(100, 5), (100, 50), (401, 1), (401, 5), (605, 40), (2400, 2), (40_000, 2), (40_000, 50)]
)
@pytest.mark.exhaustive(but=["float32-100-*", "float32-401-*"])
def test_top_matches_a_sort_in_each_run_of_a_batch(arms, count, either_precision, cpu_rules):
    scores = np.random.default_rng(0).normal(size=(9, arms)).round(1)
    # Some runs have their best arms at the end, in one heat, all tied, or nearly all at the least float.
    scores[0, -3:], scores[1, :: arms // 6], scores[2], scores[3, 1:] = 9, 9, 0, -np.inf
    priorities = jax.vmap(ranking.tie_breakers, (0, None))(streams(9), arms)
    chosen = for_each(lambda x, priority: ranking.top(x, count, priority), jnp.asarray(scores), priorities)
    best_first = np.lexsort((priorities, scores))[:, ::-1][:, :count]
    compared = np.asarray if count <= ranking.MOST_IN_ORDER else np.sort
    assert (compared(chosen) == compared(best_first)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("arms", "count"), [(50, 1), (50, 20), (50, 40), (401, 3), (605, 40), (40_000, 2)])
def test_a_nan_score_never_passes_for_a_choice(arms, count, any_rules):
    for nan, place in itertools.product((np.nan, -np.nan), (7, arms - 1)):
        scores = np.where(np.arange(arms) == place, nan, np.arange(arms))
        assert top(scores, count, ranking.in_listed_order(arms)).max() >= arms


@pytest.mark.parametrize(("size", "count", "subsets"), [(3, 1, 3), (5, 2, 10), (7, 4, 35), (15, 14, 15), (35, 34, 35)])
def test_subsets_are_uniform(size, count, subsets):
    drawn = jax.jit(jax.vmap(functools.partial(selection.subset, size=size, count=count)))(streams(30_000))
    _, counts = np.unique(np.sort(drawn), axis=0, return_counts=True)
    assert len(counts) == subsets
    assert stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("arms", [1, 7, 31, 200])
def test_locate_gives_each_arm_its_weight(arms):
    weights = np.random.default_rng(arms).integers(0, 4, arms, np.int32) + np.int32(arms == 1)
    found = jax.jit(selection.locate)(weights, np.arange(weights.sum(), dtype=np.int32))
    assert np.bincount(found, minlength=arms).tolist() == weights.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(5,), (40,), (5, 3), (40, 3)])
def test_take_put_and_total_match_numpy(shape, any_rules):
    rng = np.random.default_rng(0)
    arrays, new = rng.integers(0, 99, (9, *shape)), rng.integers(0, 99, (9, 2, *shape[1:]))
    arms = np.array([rng.permutation(shape[0])[:2] for _ in range(9)], np.int32)
    taken, changed, sums = for_each(lambda x, a, v: (take(x, a), put(x, a, v), total(x)), arrays, arms, new)
    runs = np.arange(9)[:, None]
    assert (taken == arrays[runs, arms]).all()
    assert (sums == arrays.sum(1)).all()
    arrays[runs, arms] = new
    assert (changed == arrays).all()


@pytest.mark.parametrize(("shape", "kind"), [((5,), np.int32), ((40,), np.int8), ((40, 3), np.int32)])
def test_arms_that_do_not_exist_are_clipped_when_read_and_dropped_when_written(shape, kind, any_rules):
    missing = shape[0]
    arms = np.array([[0, missing, 3], [missing, 0, -1], [2, missing + 9, 1], [missing] * 3, [4, 2, 0]], kind)
    rng = np.random.default_rng(0)
    arrays, new = rng.integers(0, 99, (5, *shape)), rng.integers(100, 199, (5, 3, *shape[1:]))
    taken, changed = for_each(lambda x, a, v: (take(x, a), put(x, a, v)), arrays, arms, new)
    assert (taken == arrays[np.arange(5)[:, None], arms.clip(0, missing - 1)]).all()
    for run, slot in np.argwhere((arms >= 0) & (arms < missing)):
        arrays[run, arms[run, slot]] = new[run, slot]
    assert (changed == arrays).all()


@pytest.mark.parametrize("arms", [5, 40])
def test_keys_are_read_and_written_like_numbers(arms, cpu_rules):
    def swap(words, pair):
        keys = jax.random.wrap_key_data(words)
        return jax.random.key_data(put(keys, pair, take(keys, pair[::-1])))

    words = np.arange(9 * arms * 2, dtype=np.uint32).reshape(9, arms, 2)
    swapped = for_each(swap, words, np.tile([1, 3], (9, 1)))
    assert (swapped == words[:, [0, 3, 2, 1, *range(4, arms)]]).all()


def test_a_float32_sum_stays_right_over_1e8_terms():
    term = np.float32(0.3)
    grown = jax.jit(lambda x: jax.lax.fori_loop(0, 10**8, lambda _, s: s.add(x), Sum.zeros(())))(term)
    assert float(grown.value) == pytest.approx(1e8 * float(term), rel=1e-6)


def test_logarithms_and_expm1_match_numpy(either_precision, cpu_rules):
    x = jnp.asarray(np.concatenate([np.geomspace(1e-30, 1e30, 3000), -np.geomspace(1e-30, 0.9999, 3000)]))
    exact, tolerance = np.asarray(x, np.longdouble), 4 * floats.epsilon()
    np.testing.assert_allclose(jax.jit(ops.log1p)(x), np.log1p(exact).astype(float), rtol=tolerance)
    np.testing.assert_allclose(for_each(ops.log, x[:3000]), np.log(exact[:3000]).astype(float), rtol=tolerance)
    small = np.abs(x) < 20
    np.testing.assert_allclose(jax.jit(ops.expm1)(x[small]), np.expm1(exact[small]).astype(float), rtol=tolerance)
    np.testing.assert_equal(
        np.asarray(ops.log1p(jnp.array([0, -1, np.inf, -2, np.nan]))), [0, -np.inf, np.inf, np.nan, np.nan]
    )
    np.testing.assert_equal(
        np.asarray(for_each(ops.log, jnp.array([1, 0, np.inf, -2, np.nan]))), [0, -np.inf, np.inf, np.nan, np.nan]
    )


@pytest.mark.parametrize("seam", [2**-0.5 - 1, 2**0.5 - 1, 1, 2**1.5 - 1])
def test_log1p_of_a_fused_product_has_no_jump_at_a_seam(seam, either_precision, cpu_rules):
    rng = np.random.default_rng(0)
    first = jnp.asarray(rng.uniform(0.1, 3, 4096))
    second = jnp.asarray(seam * (1 + floats.epsilon() * rng.normal(size=4096))) / first
    fused = jax.jit(lambda u, v: ops.log1p(u * v))(first, second)
    np.testing.assert_allclose(fused, np.log1p(seam), rtol=20 * floats.epsilon())
