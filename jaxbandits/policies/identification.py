"""Policies that look for the best arms, and do not mind the regret.

They look for the best `choose` arms, and pull `pull` a round. They choose the arms that they most
want to pull, and say which are best through their recommendation.
"""

import functools
import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandits import families
from jaxbandits.families import Statistics
from jaxbandits.families.separation import separation
from jaxbandits.game import Choice, Feedback, Game, Setting
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import MOST_IN_ORDER, largest, put, take, top, total, when
from jaxbandits.policies.base import Constant, Explanation, Policy, Units, constant, either
from jaxbandits.policies.ranking import cycle_waiting_arms
from jaxbandits.policies.thompson import Thompson


def _check_size(policy: Policy, game: Game) -> None:
    if game.choose >= game.arms or game.choose > MOST_IN_ORDER:
        raise ValueError(
            f"choose is {game.choose}, and {policy.name} tells that many best arms from the rest; "
            f"give at most {min(game.arms - 1, MOST_IN_ORDER)}."
        )


def _without(arms: Array, scores: Array) -> Array:
    return put(scores, arms, jnp.full(arms.shape, -jnp.inf))


def _pull_first(first: Array, second: Array, statistics: Statistics, game: Game, t: Array) -> Choice:
    """These two arms in order, and then the least pulled of the others."""
    urgency = put(-statistics.pulls, jnp.concatenate([second, first]), jnp.array([1.0, 2.0]))
    arms = top(urgency, game.choose, game.priority)
    return Choice(cycle_waiting_arms(arms, statistics.counts == 0, game, t), in_order=True)


class TopTwo(Policy):
    """Pull the leader with probability `beta`, and otherwise its nearest challenger.

    The leader has the largest posterior draw. The challenger is the arm that the likelihood ratio
    N_a KL(mean_a, pooled) + N_b KL(mean_b, pooled) separates least from it. For the m best, the
    m largest draws lead, and the least separated pair of a leader and another arm competes.

    Args:
        beta: The share of the pulls that goes to the leader.
        sampler: The `Thompson` policy whose prior and family give the draws.

    >>> import jaxbandits as jb
    >>> result = jb.simulate(jb.Bernoulli([0.8, 0.5, 0.2]), TopTwo(), horizon=10**6, runs=8, stop=jb.GLR(0.05))
    >>> bool(result.stopped.all())
    True

    Reference: T3C, from Shang, de Heide, Kaufmann, Ménard and Valko (2020), https://arxiv.org/abs/1910.10945, after
    Russo (2016), https://arxiv.org/abs/1602.08448. The rule for m > 1 is this package's extension.
    """

    beta: Constant = constant(0.5, low=0, high=1)
    sampler: Thompson = eqx.field(default_factory=Thompson, repr=False)

    settings: ClassVar[frozenset[Setting]] = frozenset()

    def working_size(self, game: Game) -> int:
        return game.arms * game.choose

    def check(self, game: Game) -> None:
        _check_size(self, game)
        super().check(game)

    def init(self, game: Game, key: Array) -> Statistics:
        return self.sampler.init(game, key)

    def select(self, state: Statistics, game: Game, t: Array, key: Array) -> Choice:
        leaders = self.sampler.select(state, game, t, key).arms
        closeness = -separation(self.sampler.assumed(game), state.mean, state.pulls, leaders)
        challenger = top(_without(leaders, largest(closeness)), 1, game.priority)
        by_leader = put(jnp.full(game.arms, -jnp.inf), leaders, take(closeness.T, challenger)[0])
        leader = top(by_leader, 1, game.priority)
        leads = Stream.of(key).at(jnp.int32(-1)).uniform() <= self.beta
        return _pull_first(jnp.where(leads, leader, challenger), jnp.where(leads, challenger, leader), state, game, t)

    def explain(self, state: Statistics, game: Game, t: Array, key: Array) -> Explanation:
        return self.sampler.explain(state, game, t, key)

    def update(self, state: Statistics, game: Game, t: Array, feedback: Feedback, key: Array) -> Statistics:
        return self.sampler.update(state, game, t, feedback, key)


class _Pairing(NamedTuple):
    statistics: Statistics
    waiting: Array
    """The arm of the last pair that is still to be pulled, or -1."""


class LUCB(Policy):
    """Pull the leader with the least lower bound, and the other arm with the largest upper bound.

    The leaders have the m best means. After n pulls in all, an arm's bounds are its mean plus and
    minus sqrt(log(5 k n^4 / (4 delta)) / (2 N)), on rewards rescaled to [0, 1]. For Gaussian rewards
    the radius is multiplied by 2 sigma. With one pull a round, the two take turns.

    Args:
        delta: The greatest chance that `separated` stops on the wrong arms.

    >>> import jaxbandits as jb
    >>> policy = LUCB(0.05)
    >>> result = jb.simulate(jb.Bernoulli([0.8, 0.2]), policy, horizon=10**6, runs=8, stop=LUCB.separated)
    >>> bool(result.stopped.all())
    True

    Reference: LUCB1, from Kalyanakrishnan, Tewari, Auer and Stone (2012), https://icml.cc/2012/papers/359.pdf, with n
    for their count of pairs.
    """

    delta: Constant = constant(0.05, low=0, high=1, strict=True)

    settings: ClassVar[frozenset[Setting]] = frozenset()

    def reward_units(self, game: Game) -> Units:
        return "shifted" if isinstance(game.rewards.family, families.Gaussian) else "unit"

    def check(self, game: Game) -> None:
        _check_size(self, game)
        super().check(game)

    def init(self, game: Game, key: Array) -> _Pairing:
        return _Pairing(Statistics.empty(game.arms, binary=game.rewards.binary), jnp.full(1, -1, jnp.int32))

    def _critical(self, statistics: Statistics, game: Game, t: Array) -> tuple[Array, Array, Array]:
        """The weakest leader, the strongest other arm, and how far their bounds overlap."""
        samples = jnp.maximum(t.astype(float) * game.pull, 1)
        level = math.log(5 * game.arms / 4) + 4 * jnp.log(samples) - jnp.log(self.delta)
        width = 2 * game.rewards.family.sigma if isinstance(game.rewards.family, families.Gaussian) else 1
        radius = jnp.where(statistics.pulls > 0, width * jnp.sqrt(level / (2 * statistics.pulls)), jnp.inf)
        leaders = top(statistics.mean, game.choose, game.priority)
        weakness = put(jnp.full(game.arms, -jnp.inf), leaders, take(radius - statistics.mean, leaders))
        strength = _without(leaders, statistics.mean + radius)
        overlap = largest(weakness) + largest(strength)
        return top(weakness, 1, game.priority), top(strength, 1, game.priority), overlap

    def select(self, state: _Pairing, game: Game, t: Array, key: Array) -> Choice:
        weakest, strongest, _ = self._critical(state.statistics, game, t)
        if game.pull > 1:
            return _pull_first(weakest, strongest, state.statistics, game, t)
        halfway, nobody = state.waiting >= 0, jnp.full(1, game.arms, jnp.int32)
        choice = _pull_first(jnp.where(halfway, state.waiting, weakest), nobody, state.statistics, game, t)
        return choice._replace(state=state._replace(waiting=jnp.where(halfway, -1, strongest)))

    def update(self, state: _Pairing, game: Game, t: Array, feedback: Feedback, key: Array) -> _Pairing:
        return state._replace(statistics=state.statistics.observe_at(feedback.arms, feedback.rewards))

    @staticmethod
    def separated(run: Any) -> Array:
        """LUCB's own stopping rule, for `stop=`: the leaders' lower bounds are above the others' upper bounds.

        Args:
            run: A `Run` of an `LUCB` policy.

        Returns:
            Whether the run is over.
        """
        if not isinstance(run.policy, LUCB):
            raise ValueError(f"LUCB.separated stops only LUCB, not {run.policy.name}; use jb.GLR, which stops any.")
        return run.policy._critical(run.state.statistics, run.game, run.t)[2] < 0


class _Phase(NamedTuple):
    statistics: Statistics
    """The statistics of this phase alone."""
    alive: Array
    previous: Statistics
    """Those of the phase before, which serve for a recommendation until this one has as many pulls."""


class SequentialHalving(Policy):
    """Split the horizon into ceil(log2(k / m)) equal phases, and drop the worse half of the arms after each.

    A phase pulls the remaining arms in turn, and ranks them by its own rewards alone. The m arms
    that remain at the horizon are the recommendation. If feedback is late, the phases start that
    many rounds later and keep earlier rewards, and no arm is dropped before it has one.

    >>> import jaxbandits as jb
    >>> arms = jb.Bernoulli([0.1, 0.9, 0.2, 0.3])
    >>> result = jb.simulate(arms, SequentialHalving(), horizon=400, runs=8, record="recommendation")
    >>> set(result.recommendation.sel(time=400).values.ravel().tolist())
    {1}

    Reference: Karnin, Koren and Somekh (2013), Algorithm 2, https://proceedings.mlr.press/v28/karnin13.html. Pulls that
    their rounding leaves over are used too.
    """

    units: ClassVar[Units] = "shifted"
    settings: ClassVar[frozenset[Setting]] = frozenset()

    def _survivors(self, game: Game) -> list[int]:
        """The arms left after each phase."""
        sizes = [game.arms]
        while sizes[-1] > game.choose:
            sizes.append(max(math.ceil(sizes[-1] / 2), game.choose))
        return sizes[1:]

    def shortest_horizon(self, game: Game) -> int:
        return math.ceil(game.arms / game.pull) * len(self._survivors(game))

    def check(self, game: Game) -> None:
        _check_size(self, game)
        super().check(game)

    def init(self, game: Game, key: Array) -> _Phase:
        empty = Statistics.empty(game.arms, binary=game.rewards.binary)
        return _Phase(empty, jnp.ones(game.arms, bool), empty)

    def select(self, state: _Phase, game: Game, t: Array, key: Array) -> Choice:
        # Counts less the least are small, so float32 tells them apart in any phase.
        counts = state.statistics.counts
        behind = jnp.where(state.alive, counts, jnp.iinfo(counts.dtype).max).min() - counts
        arms = top(jnp.where(state.alive, behind.astype(float), -jnp.inf), game.choose, game.priority)
        return Choice(cycle_waiting_arms(arms, state.alive, game, t), in_order=True)

    def _best(self, state: _Phase, count: int, game: Game) -> Array:
        lowest = jnp.finfo(state.statistics.mean.dtype).min
        means = jnp.where(state.statistics.pulls > 0, state.statistics.mean, lowest)
        return top(jnp.where(state.alive, means, -jnp.inf), count, game.priority)

    def update(self, state: _Phase, game: Game, t: Array, feedback: Feedback, key: Array) -> _Phase:
        def halve(count: int, state: _Phase) -> _Phase:
            statistics = either(game.lag > 0, state.statistics, self.init(game, key).statistics)
            return _Phase(statistics, game.marks(self._best(state, count, game)) > 0, state.statistics)

        state = state._replace(statistics=state.statistics.observe_at(feedback.arms, feedback.rewards))
        survivors = self._survivors(game)
        length = jnp.asarray((game.horizon - jnp.asarray(game.lag, float)) / len(survivors)).astype(t.dtype)
        # The last halving is the recommendation itself.
        for phase, count in enumerate(survivors[:-1], 1):
            is_due = t + 1 == phase * length
            if game.delayed:
                alive_count = total(state.alive.astype(jnp.int32))
                observed_count = total((state.alive & (state.statistics.counts > 0)).astype(jnp.int32))
                is_due = (t + 1 - game.lag >= phase * length) & (alive_count > count) & (observed_count == alive_count)
            state = when(is_due, functools.partial(halve, count), state)
        return state

    def recommend(self, state: _Phase, game: Game) -> Array:
        statistics = either(state.statistics.counts >= state.previous.counts, state.statistics, state.previous)
        return self._best(state._replace(statistics=statistics), game.choose, game)
