"""Seeded random combinations of a policy, wrappers, an environment, action sets, records and a stopping rule."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from catalogue import POLICIES, SEEKERS, SPECIALISTS

import jaxbandits as jb
from jaxbandits.policies.base import get_inner_policies

HORIZON, ARM_COUNT, COPY_COUNT = 80, 4, 300
MEANS = np.array([0.2, 0.8, 0.6, 0.1])


class Forwarding(jb.Policy):
    """A user's class that only forwards."""

    held: jb.Policy

    def init(self, game, key):
        return self.held.init(game, key)

    def select(self, state, game, t, key):
        return self.held.select(state, game, t, key)

    def update(self, state, game, t, feedback, key):
        return self.held.update(state, game, t, feedback, key)

    def recommend(self, state, game):
        return self.held.recommend(state, game)


class Rotating(jb.Policy):
    """A user's policy whose `select` changes its state."""

    units = "shifted"

    def init(self, game, key):
        return jax.random.randint(key, (), 0, game.reachable_count)

    def select(self, state, game, t, key):
        scores = (state + jnp.asarray(game.is_reachable).cumsum()) % game.reachable_count
        return jb.Choice(game.choice(scores.astype(float)), state=state + 1)


def _create_table(means):
    """Column j depends on the j-th mean alone, so adding an arm changes no other."""
    return np.stack([np.random.default_rng(round(100 * x)).beta(x, 1 - x, COPY_COUNT) for x in means], -1)


def _pay_by_history(means, offset):
    return lambda t, history: offset + means * (1 - history.last.astype(float) / 2)


# Each takes the arms' parameters in (0, 1), an offset for the rewards, and a function that adds any axis of instances.
SHIFTABLE_ENVIRONMENTS = {
    "Gaussian": lambda x, offset, tile: jb.Gaussian(tile(offset + x), 0.5),
    "FiniteSupport": lambda x, offset, tile: jb.FiniteSupport(
        offset + np.array([1, 2, 5]), tile(np.stack([1 - x, x / 4, 3 * x / 4], -1))
    ),
    "Resampled": lambda x, offset, _: jb.Resampled(offset + 3 * _create_table(x).T, range=(offset, offset + 3)),
    "RewardTable": lambda x, offset, _: jb.RewardTable(offset + 2 * _create_table(x), range=(offset, offset + 2)),
    "Adaptive": lambda x, offset, _: jb.Adaptive(_pay_by_history(x, offset), len(x), range=(offset, offset + 1)),
    "Piecewise": lambda x, offset, _: jb.Piecewise(jb.Gaussian(offset + np.array([x, 1 - x]), 0.5), [30]),
    "Drifting": lambda x, offset, _: jb.Drifting(
        lambda t: offset + x * jnp.cos(t.astype(float) / 30), len(x), family=jb.families.Gaussian(0.5)
    ),
}
ENVIRONMENTS = SHIFTABLE_ENVIRONMENTS | {
    "Bernoulli": lambda x, _, tile: jb.Bernoulli(tile(x)),
    "Binomial": lambda x, _, tile: jb.Binomial(tile(10 * x), 10),
    "Poisson": lambda x, _, tile: jb.Poisson(tile(5 * x)),
    "Exponential": lambda x, _, tile: jb.Exponential(tile(x)),
    "CappedExponential": lambda x, _, tile: jb.CappedExponential(tile(1 / x), 2),
    "Oblivious": lambda x, *_: jb.Oblivious(lambda t, key: jax.random.uniform(key, x.shape) < x, len(x), random=True),
    "Cascade": lambda x, _, tile: jb.Cascade(tile(x / 2)),
    "PositionBased": lambda x, _, tile: jb.PositionBased(tile(x), [0.4, 0.9]),
    "Linear": lambda x, _, tile: jb.Linear(tile(np.array([1, -0.5])), np.stack([x, (x - 0.5) ** 2], -1), 0.5),
}
BASE_POLICIES = [
    *(policy for policy in POLICIES if not get_inner_policies(policy)),
    *SEEKERS,
    Rotating(),
    jb.KLCUCB(f=jb.PlusPlus()),
    jb.MOSS(anytime=True),
]
WRAPPERS = [
    Forwarding,
    jb.Doubling,
    lambda policy: jb.Delayed(policy, 5),
    lambda policy: jb.Batched(policy, 7),
    lambda policy: jb.Discounted(policy, 0.95),
    lambda policy: jb.Windowed(policy, 25),
]
AVAILABILITIES = [np.array([1, 0.5, 0.8, 1]), np.random.default_rng(0).random((COPY_COUNT, ARM_COUNT)) < 0.7]


def choose_one_of_each_pair(weights):
    return weights.reshape(2, 2).argmax(1) + jnp.array([0, 2])


def find_best_estimate(run):
    return jnp.nanmax(run.statistics.mean)


def has_enough_pulls(run):
    return run.statistics.pulls.max() >= 20


ACTIONS = {1: [[[0], [2], [3]]], 2: [[[0, 1], [2, 3]], [[0, 1], [0, 2], [1, 3]], choose_one_of_each_pair]}
RECORDS = {name: name for name in ("reward", "estimates", "recommendation", "simple_regret")}
RECORDS["best_estimate"] = find_best_estimate


@dataclasses.dataclass(frozen=True)
class Combination:
    policy: jb.Policy
    environment_name: str
    choose: int
    pull: int
    available: Any
    actions: Any
    record: dict
    stop: Any
    means: np.ndarray = dataclasses.field(default_factory=lambda: MEANS)
    offset: float = 0
    copy_count: int | None = None

    def replace(self, **changes):
        return dataclasses.replace(self, **changes)

    def create_environment(self, wrap=lambda environment: environment):
        def tile(x):
            return np.stack([x] * self.copy_count) if self.copy_count else x

        # JAX cannot compile one NumPy array into programs of both precisions at a time.
        environment = wrap(ENVIRONMENTS[self.environment_name](self.means.copy(), self.offset, tile))
        if self.available is not None:
            environment = jb.Sleeping(environment, self.available)
        if self.copy_count and environment.instances is None:
            return jb.draw_instances(lambda key: environment, self.copy_count)
        return environment

    @property
    def game_arguments(self):
        return {"horizon": HORIZON, "choose": self.choose, "pull": self.pull, "actions": self.actions}

    @property
    def arguments(self):
        return self.game_arguments | {"record": self.record, "stop": self.stop}


def draw_item(generator, items, none_probability=0):
    return None if generator.random() < none_probability else list(items)[generator.integers(len(items))]


def draw_combination(generator, environment_names=ENVIRONMENTS):
    name = draw_item(generator, environment_names)
    specialists = SPECIALISTS.get(getattr(jb, name), ())
    policy = draw_item(generator, specialists if specialists and generator.random() < 0.8 else BASE_POLICIES)
    for _ in range(generator.integers(3)):
        policy = draw_item(generator, WRAPPERS)(policy)
    choose, pull = draw_item(generator, [(1, 1), (1, 1), (2, 2), (2, 1)])
    return Combination(
        policy,
        name,
        choose,
        pull,
        available=draw_item(generator, AVAILABILITIES, 0.75),
        actions=draw_item(generator, ACTIONS[choose], 0.75),
        record=dict(itertools.compress(RECORDS.items(), generator.random(len(RECORDS)) < 0.4)),
        stop=draw_item(generator, [jb.GLR(0.5), has_enough_pulls], 0.6),
    )
