"""Policies for position-based clicks, which know each position's chance of being examined.

Their formulas were written without Lagrée, Vernade and Cappé's paper at hand, and are tested
against plain loops of those formulas.
"""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits import families
from jaxbandits.families import examined
from jaxbandits.game import Choice, Feedback, Game, Setting
from jaxbandits.numerics.keys import Stream, below
from jaxbandits.numerics.products import weighted_sum
from jaxbandits.numerics.selection import locate
from jaxbandits.ops import log, put, take, top, total
from jaxbandits.policies.base import Constant, Explanation, Policy, constant
from jaxbandits.policies.ranking import Ranking, RankingPolicy, cycle_waiting_arms, with_opening


class Clicks(NamedTuple):
    """How often each arm was `shown` and `clicked` in each position, in shape [positions, arms]."""

    shown: Array
    clicked: Array

    @classmethod
    def none(cls, game: Game) -> "Clicks":
        return cls(*[jnp.zeros((game.choose, game.arms), int)] * 2)

    def observe(self, feedback: Feedback) -> "Clicks":
        here = feedback.arms[:, None] == jnp.arange(self.shown.shape[1], dtype=jnp.int32)[None]
        clicked = here & (feedback.rewards[:, None] > 0)
        return Clicks(self.shown + here.astype(int), self.clicked + clicked.astype(int))

    def examinations(self, game: Game) -> Array:
        """How often each arm is expected to have been examined."""
        return weighted_sum(game.rewards.examination, self.shown.astype(float))

    def estimates(self, game: Game) -> Array:
        """The clicks over the expected examinations, or 0 before there are any."""
        examinations = self.examinations(game)
        return total(self.clicked).astype(float) / jnp.where(examinations > 0, examinations, 1)


class _PositionPolicy(Policy):
    settings: ClassVar[frozenset[Setting]] = frozenset({"positions"})

    def check(self, game: Game) -> None:
        if game.rewards.clicks != "positions":
            raise ValueError(f"{self.name} plays only PositionBased arms; use KLCUCB() or Thompson().")
        super().check(game)

    def working_size(self, game: Game) -> int:
        return game.arms * game.choose

    def init(self, game: Game, key: Array) -> Clicks:
        return Clicks.none(game)

    def update(self, state: Clicks, game: Game, t: Array, feedback: Feedback, key: Array) -> Clicks:
        return state.observe(feedback)

    def recommend(self, state: Clicks, game: Game) -> Array:
        return top(state.estimates(game), game.choose, game.priority)


class PBMUCB(_PositionPolicy, RankingPolicy):
    """Show the m arms with the largest S / E + sqrt(N / E) * sqrt(scale * log t / (2 E)).

    An arm has had S clicks in N showings, and E is the sum of their chances of being examined.

    Args:
        scale: The weight of log t, which is the paper's 1 + epsilon.

    >>> PBMUCB().scale
    1.0

    Reference: PBM-UCB, from Lagrée, Vernade and Cappé (2016), https://arxiv.org/abs/1606.02448,
    written without the paper at hand.
    """

    scale: Constant = constant(1.0, low=0)
    opening: ClassVar[bool] = False

    def rank(self, state: Clicks, game: Game, t: Array, key: Array) -> Ranking:
        shown = total(state.shown).astype(float)
        level = self.scale * log(jnp.maximum(t, 1).astype(float))
        bounds = state.estimates(game) + jnp.sqrt(shown * level / 2) / state.examinations(game)
        bounds = jnp.where(shown > 0, bounds, jnp.inf)
        return Ranking(bounds, lambda: bounds, shown == 0)


class PBMPIE(_PositionPolicy):
    """Show the m best estimates; half of the time, give the last place to an arm that may beat its holder.

    An arm may beat it if some q at least as large has a sum over positions of
    N * kl(click rate, examination * q) of at most scale * log t, or if its own likeliest q is as
    large. The first k rounds show every arm in every position.

    Args:
        scale: The weight of log t, which is the paper's 1 + epsilon. The paper has the horizon in place of t.

    >>> PBMPIE().scale
    1.0

    Reference: PBM-PIE, from Lagrée, Vernade and Cappé (2016), https://arxiv.org/abs/1606.02448,
    written without the paper at hand.
    """

    scale: Constant = constant(1.0, low=0)

    def _may_reach(self, state: Clicks, target: Array, game: Game, t: Array) -> Array:
        """Whether each arm's upper bound is at least the target. The sum is convex in q, so no root is needed."""
        shown, clicked = state.shown.astype(float), state.clicked.astype(float)
        rate = jnp.clip(game.rewards.examination[:, None] * jnp.minimum(target, 1), 1e-30, 1 - 1e-7)
        divergence = total(
            shown * families.Bernoulli().kl(clicked / jnp.maximum(shown, 1), jnp.broadcast_to(rate, shown.shape))
        )
        still_falling = total((shown * rate - clicked) / (1 - rate)) <= 0
        return still_falling | (divergence <= self.scale * log(jnp.maximum(t, 1).astype(float)))

    def select(self, state: Clicks, game: Game, t: Array, key: Array) -> Choice:
        estimates, stream = state.estimates(game), Stream.of(key)
        leaders = game.best_first(estimates, top(estimates, game.choose, game.priority))
        rivals = self._may_reach(state, take(estimates, leaders)[-1], game, t).astype(jnp.int32)
        rivals = put(rivals, leaders, jnp.zeros_like(leaders))
        count = total(rivals)
        rival = locate(rivals, below(stream.first, count)[None])
        explores = (count > 0) & (stream.second & 1 == 1)
        arms = jnp.concatenate([leaders[:-1], jnp.where(explores, rival, leaders[-1:])])
        arms = cycle_waiting_arms(arms, total(state.shown) == 0, game, t)
        return with_opening(game.in_positions(arms), game, t)

    def explain(self, state: Clicks, game: Game, t: Array, key: Array) -> Explanation:
        return state.estimates(game), None


class _Posteriors(NamedTuple):
    clicks: Clicks
    envelope: examined.Envelope


class PBMThompson(_PositionPolicy, RankingPolicy):
    """Draw each arm's attraction from its exact posterior under a uniform prior, and show the m largest.

    The density is proportional to theta^clicks times, for each position, (1 - examination * theta)^silences.

    >>> PBMThompson().name
    'PBMThompson'

    Reference: PBM-TS, from Lagrée, Vernade and Cappé (2016), https://arxiv.org/abs/1606.02448. The
    sampler is this package's own.
    """

    opening: ClassVar[bool] = False

    def _data(self, clicks: Clicks, game: Game) -> tuple[Array, Array, Array]:
        return (
            total(clicks.clicked).astype(float),
            (clicks.shown - clicks.clicked).astype(float),
            game.rewards.examination,
        )

    def init(self, game: Game, key: Array) -> _Posteriors:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _Posteriors(Clicks.none(game), examined.envelope(*self._data(Clicks.none(game), game)))

    def rank(self, state: _Posteriors, game: Game, t: Array, key: Array) -> Ranking:
        draws = examined.draw(Stream.of(key), state.envelope, *self._data(state.clicks, game))
        return Ranking(draws, lambda: draws)

    def update(self, state: _Posteriors, game: Game, t: Array, feedback: Feedback, key: Array) -> _Posteriors:  # pyright: ignore[reportIncompatibleMethodOverride]
        clicks = state.clicks.observe(feedback)
        changed = Clicks(*(take(counts.T, feedback.arms).T for counts in clicks))
        return _Posteriors(clicks, put(state.envelope, feedback.arms, examined.envelope(*self._data(changed, game))))

    def recommend(self, state: _Posteriors, game: Game) -> Array:  # pyright: ignore[reportIncompatibleMethodOverride]
        return super().recommend(state.clicks, game)
