import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import for_each

from jaxbandits.backends.batch import map_runs

# Each takes a run's [arms, 2] array and three arms, which may repeat, count from the end or not exist.
PLAIN_JAX = {
    "reductions": lambda x, arms: (x.sum(0), x.max(), x.min(1), (x > 0).sum(0), arms.max(), arms.min()),
    "positions": lambda x, arms: (x.argmax(0), x.argmin(0), x.argmax(), x.argmin(1), arms.argmax()),
    "reads": lambda x, arms: (x[arms], x[arms[0]], x[:, 0][arms], x[:, 1][arms[2]]),
    "additions": lambda x, arms: (x.at[arms].add(x[:3]), x[:, 0].at[arms].add(1), x.at[arms[0]].add(x[1])),
    "writes": lambda x, arms: (x.at[arms[:1]].set(7), x[:, 0].at[arms[1]].set(x[0, 1]), x.at[arms].set(0)),
}
LEFT_TO_VMAP = {
    "other writes": lambda x, arms: (
        x.at[arms[0]].apply(jnp.square),
        x.at[arms].add(1, mode="clip"),
        x.at[arms, 1].add(1),
    ),
    "other reads": lambda x, arms: (
        x.at[arms].get(mode="fill"),
        x[arms, 1],
        x[arms[:, None]],
        x.T[:, arms],
        x[arms[0], 1],
    ),
}


def batch(arms):
    rng = np.random.default_rng(arms)
    arrays = rng.integers(-3, 4, (12, arms, 2)).astype(float)
    arrays[0, 3, 0], arrays[1, :, 1], arrays[2, 2:, 0] = np.nan, -np.inf, np.nan
    chosen = rng.integers(0, arms, (12, 3))
    chosen[3:7] = [[1, 1, 1], [-1, 0, -2], [arms, 0, arms + 5], [0, -arms - 1, 0]]
    return jnp.asarray(arrays), jnp.asarray(chosen)


@pytest.mark.parametrize("arms", [5, 41])
@pytest.mark.parametrize("name", PLAIN_JAX | LEFT_TO_VMAP)
def test_plain_jax_gives_in_a_batch_what_it_gives_each_run(name, arms, cpu_rules):
    function, inputs = (PLAIN_JAX | LEFT_TO_VMAP)[name], batch(arms)
    expected = jax.tree.map(lambda *runs: np.stack(runs), *map(jax.jit(function), *inputs))
    for ours, theirs in zip(for_each(function, *inputs), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("name", PLAIN_JAX)
def test_plain_jax_needs_none_of_xlas_scalar_loops(name, cpu_rules):
    runs_last = [jnp.moveaxis(x, 0, -1) for x in batch(5)]
    text = jax.jit(map_runs(PLAIN_JAX[name])).lower(*runs_last).as_text()
    assert not [word for word in ("stablehlo.reduce", "stablehlo.scatter", "stablehlo.gather") if word in text]


def test_a_float64_reciprocal_root_is_right_and_is_not_xlas_scalar_one(cpu_rules, float64):
    values = np.array([0, 1e-300, 0.3, 7, 1e300, np.inf, -1, np.nan])
    program = jax.jit(map_runs(jax.lax.rsqrt)).lower(values).compile()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(program(values), 1 / np.sqrt(values))
    assert " rsqrt(" not in program.as_text()
