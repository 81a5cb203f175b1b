"""KL-CUCB and IMED for finitely supported rewards."""

from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.families.finite import Dual, k_inf, solve
from jaxbandits.game import Feedback, Game
from jaxbandits.ops import expm1, largest, log, put, take, total, when
from jaxbandits.policies.base import Constant, constant, require_single_play
from jaxbandits.policies.exploration import Exploration, Function, require_one_formula, resolved
from jaxbandits.policies.ranking import Ranking, RankingPolicy
from jaxbandits.pytrees import as_pytree

_LEAST_BUDGET = 1e-12


def _number_of_values(game: Game) -> int:
    assert game.rewards.values is not None
    return np.shape(game.rewards.values)[-1]


class Counting(RankingPolicy):
    """A policy that counts how often each arm has paid each value, in shape [arms, values]."""

    def check(self, game: Game) -> None:
        super().check(game)
        if game.rewards.values is None:
            raise ValueError(
                f"{self.name} needs rewards with a few known values, as FiniteSupport has. "
                "For any bounded rewards, use KLCUCB() or Thompson()."
            )

    def working_size(self, game: Game) -> int:
        return game.arms * _number_of_values(game)

    def values(self, game: Game) -> Array:
        """The possible rewards, rescaled to [0, 1]."""
        return game.rewards.rescaled(jnp.asarray(game.rewards.as_paid.values, float))

    def no_counts(self, game: Game) -> Array:
        return jnp.zeros((game.arms, _number_of_values(game)), int)

    def counted(self, counts: Array, game: Game, feedback: Feedback) -> Array:
        """The pulled arms' rows of the counts, with this feedback."""
        values = self.values(game)
        edges = jnp.concatenate([jnp.array([-1.0]), (values[1:] + values[:-1]) / 2, jnp.array([2.0])])
        paid = (edges[None, :-1] < feedback.rewards[:, None]) & (feedback.rewards[:, None] <= edges[None, 1:])
        return take(counts, feedback.arms) + paid.astype(int)


class _Solved(NamedTuple):
    """Each arm's pulls, and the dual of its bound at a rounded budget."""

    pulls: Array
    budget: Array
    dual: Dual

    @property
    def is_cache(self) -> bool:
        """It can be computed again from the counts."""
        return True


def _rounded(budget: Array) -> Array:
    # Within 0.4%. A bound then depends only on the counts and the budget, so ties stay ties.
    return lax.reduce_precision(jnp.maximum(budget, _LEAST_BUDGET), 8, 7)


class EmpiricalKLCUCB(Counting):
    """Choose the m arms with the largest sup{E(q) : N * KL(observed, q) <= f(t)}.

    q ranges over the distributions on an arm's observed rewards and the top of the range.
    f(t) = max(0, scale * log t + c * log log t) with t at least 2, or `f(t, pulls)` if given.

    Args:
        c: The weight of log log t.
        scale: The weight of log t, at least 0.
        f: A function `f(t, pulls)`, such as `Plus()`, that replaces the formula. Then leave `c` and `scale` out.

    >>> EmpiricalKLCUCB().c
    1.0

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 4, https://hal.science/hal-01338733v1.
    """

    c: Constant = constant(1.0, unit=1)
    scale: Constant = constant(1.0, low=0, unit=0.25)
    f: Function | None = eqx.field(default=None, converter=as_pytree)

    def __check_init__(self) -> None:
        require_one_formula(self)

    def resolve(self, game: Game) -> Self:
        return self.replace(f=resolved(self.f, game))

    def exploration(self, game: Game) -> Exploration:
        return Exploration(self.scale, self.c, self.f, first_round=2)

    def _solve(self, counts: Array, t: Array, game: Game) -> _Solved:
        seen = total(counts.T).astype(float)
        pulls = jnp.maximum(seen, 1)
        budget = jnp.broadcast_to(_rounded(self.exploration(game).budget(t, pulls)), pulls.shape)
        masses, level = (counts.T.astype(float) / pulls[None], budget / pulls)
        return _Solved(seen, budget, solve(self.values(game)[:, None], masses, level))

    def init(self, game: Game, key: Array) -> tuple[Array, _Solved]:
        zeros = jnp.zeros(game.arms)
        return self.no_counts(game), _Solved(zeros, zeros, Dual(zeros, zeros, zeros, zeros))

    def rank(self, state: tuple[Array, _Solved], game: Game, t: Array, key: Array) -> Ranking:
        counts, solved = state
        pulls = jnp.maximum(solved.pulls, 1)
        budget = jnp.maximum(self.exploration(game).budget(t, pulls), _LEAST_BUDGET)
        # The budget grows so slowly that the arms left alone rarely need solving again.
        stale = largest(jnp.abs(_rounded(budget) - solved.budget)) > 0
        solved = when(stale, lambda _: self._solve(counts, t, game), solved)
        ranks = jnp.where(solved.pulls > 0, solved.dual.rank(budget / pulls), jnp.inf)
        waiting = solved.pulls == 0
        return Ranking(ranks, lambda: jnp.where(waiting, jnp.inf, -expm1(-ranks)), waiting, (counts, solved))

    def update(
        self, state: tuple[Array, _Solved], game: Game, t: Array, feedback: Feedback, key: Array
    ) -> tuple[Array, _Solved]:
        counts = self.counted(state[0], game, feedback)
        return put(state, feedback.arms, (counts, self._solve(counts, t + 1, game)))


class EmpiricalIMED(Counting):
    """Choose the arm with the least N * K_inf(observed, best mean) + scale * log N.

    K_inf(F, mu) is the least KL(F, G) over the distributions G on the range with a mean of at least mu.

    Args:
        scale: The weight of log N.

    >>> EmpiricalIMED().scale
    1.0

    Reference: Honda and Takemura (2015), Algorithm 1, https://jmlr.org/papers/v16/honda15a.html.
    """

    scale: Constant = constant(1.0, low=0)
    scores_in_reward_units: ClassVar[bool] = False

    def check(self, game: Game) -> None:
        require_single_play(self, game)
        super().check(game)

    def init(self, game: Game, key: Array) -> Array:
        return self.no_counts(game)

    def rank(self, state: Array, game: Game, t: Array, key: Array) -> Ranking:
        seen, values = total(state.T), self.values(game)[:, None]
        pulls = jnp.maximum(seen, 1).astype(float)
        masses = state.T.astype(float) / pulls[None]
        means = total(masses * values)
        best = largest(means)
        divergence = jnp.where(means < best, k_inf(values, masses, best), 0)
        ranks = jnp.where(seen > 0, -(pulls * divergence + self.scale * log(pulls)), jnp.inf)
        return Ranking(ranks, lambda: ranks, seen == 0)

    def update(self, state: Array, game: Game, t: Array, feedback: Feedback, key: Array) -> Array:
        return put(state, feedback.arms, self.counted(state, game, feedback))
