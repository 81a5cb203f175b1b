"""Assertions and drivers that several test files share."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import jaxbandits as jb
from jaxbandits.backends.batch import map_runs
from jaxbandits.engines.plan import Plan
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import in_listed_order

SIMULATION_1 = [0.5, 0.45, 0.45, 0.4, 0.3]
SIMULATION_2 = [0.7, 0.6, 0.5, 0.3, 0.2]
TEN_ARMS = [0.1] + [0.05] * 3 + [0.02] * 3 + [0.01] * 3

# For programs that run for an instant, and whose machine code is not under test.
UNOPTIMISED = {"xla_backend_optimization_level": 0}


@functools.partial(jax.jit, static_argnums=0)
def streams(count, seed=0):
    return Stream.of(jax.random.key(seed)).at(jnp.arange(count, dtype=jnp.int32))


def for_each(function, *arrays):
    """`vmap`, by the rules of the back end in use."""
    batch = jax.tree.map(lambda x: jnp.moveaxis(jnp.asarray(x), 0, -1), arrays)
    return jax.tree.map(lambda x: np.moveaxis(x, -1, 0), jax.jit(map_runs(function))(*batch))


def final(result):
    """The last regret of the first instance, as [policy, run]."""
    return result.regret.values[:, 0, :, -1]


def z_score(first, second):
    first, second = np.asarray(first, float), np.asarray(second, float)
    error = np.sqrt(first.var(0, ddof=1) / len(first) + second.var(0, ddof=1) / len(second))
    return (first.mean(0) - second.mean(0)) / np.maximum(error, 1e-12)


def assert_same_mean(first, second):
    assert np.abs(z_score(first, second)).max() < 4, (np.mean(first, 0), np.mean(second, 0))


def assert_same_runs(first, second):
    """Final pulls from two back ends. Exact ties may be rounded otherwise, which parts some runs but favours no arm."""
    differences = (np.asarray(first) - np.asarray(second)).reshape(-1, np.shape(first)[-1])
    assert np.mean(~differences.any(-1)) >= 0.7
    assert_mean(differences, 0)


def assert_mean(samples, expected, error=0.0):
    samples = np.asarray(samples, float)
    spread = np.hypot(samples.std(0, ddof=1) / np.sqrt(len(samples)), error)
    assert np.all(np.abs(samples.mean(0) - expected) <= 4 * spread + 1e-6), (samples.mean(0), expected, spread)


def game_of(environment, horizon, choose=1):
    """A game for calling a policy's methods directly."""
    game = Plan.of(environment, horizon, 1, choose, None, None).game
    return jb.Game(game.arms, choose, choose, jnp.asarray(float(horizon)), game.rewards, in_listed_order(game.arms))


def choices_on(table, policy, choose=1, **options):
    """Which arms the policy pulls in each round of a reward table, as [rounds, arms]."""
    rounds = len(table)
    times = np.arange(1, rounds + 1)
    played = jb.rollout(
        policy, jb.RewardTable(table, **options), jax.random.key(0), horizon=rounds, choose=choose, times=times
    )
    return np.diff(played.pulls[0], axis=0, prepend=0)


def index_loop(table, index, choose=1):
    """The same from a plain loop, for `index(rewards seen of each arm, t)`."""
    rounds, arms = table.shape
    seen, pulled = [[] for _ in range(arms)], np.zeros(table.shape, int)
    for t in range(rounds):
        chosen = (
            (t + np.arange(choose)) % arms if t < arms else np.argsort(index([np.array(x) for x in seen], t))[-choose:]
        )
        for arm in chosen:
            seen[arm].append(table[t, arm])
            pulled[t, arm] = 1
    return pulled


def noisy_table(rounds=300, means=(0.6, 0.5, 0.45, 0.3), seed=0):
    """Continuous rewards, under which no two indices tie."""
    means = np.array(means)
    return np.random.default_rng(seed).beta(3 * means, 3 * (1 - means), (rounds, len(means)))


def probabilities_along(policy, table, arms):
    """The policy's probabilities before each round, when it is made to pull the given arms."""
    game, key = game_of(jb.RewardTable(table), len(table)), jax.random.key(0)
    policy = policy.resolve(game)

    def step(state, row):
        t, arm, reward = row
        probabilities = policy.distribution(state, game, t)
        feedback = jb.Feedback(arm[None], reward[None], probabilities[arm][None])
        return policy.update(state, game, t, feedback, key), probabilities

    rows = np.arange(len(table)), np.asarray(arms, np.int32), table[np.arange(len(table)), arms]
    return np.asarray(jax.jit(lambda: jax.lax.scan(step, policy.init(game, key), rows)[1])())


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def bisect(too_far, low, high, steps=45):
    for _ in range(steps):
        middle = (low + high) / 2
        far = too_far(middle)
        low, high = np.where(far, low, middle), np.where(far, middle, high)
    return low


def by_moments(formula):
    return lambda seen, t: formula(np.array([x.mean() for x in seen]), np.array([len(x) for x in seen]), t)


def kl_index(budget):
    return by_moments(lambda mean, n, t: bisect(lambda q: n * kl(mean, q) > budget(t, n), mean, np.ones_like(mean)))
