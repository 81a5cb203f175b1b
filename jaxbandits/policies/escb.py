"""ESCB: a joint confidence bound for each set of arms."""

import itertools
import math
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits import families
from jaxbandits.actions import MOST_MEMBERS
from jaxbandits.families import Statistics
from jaxbandits.families.joint import joint_rank
from jaxbandits.game import Choice, Feedback, Game, Setting
from jaxbandits.ops import in_listed_order, largest, nth_largest, take, top, total
from jaxbandits.policies.base import Constant, constant
from jaxbandits.policies.exploration import Exploration, Function, require_one_formula, resolved
from jaxbandits.policies.family import FamilyPolicy
from jaxbandits.policies.leaping import BlockStart, Lead, Proof, StepSize, proven_block
from jaxbandits.policies.ranking import cycle_waiting_arms, find_due_arms, is_chosen, with_opening
from jaxbandits.pytrees import as_pytree

_Terms = tuple[Array, Array, Array]


class _State(NamedTuple):
    statistics: Statistics
    order: Array
    prices: Array


class ESCB(FamilyPolicy):
    """Choose the m-set with the largest sup{sum of q : sum of N * KL(mean, q) <= f(t)}.

    f(t) = max(0, scale * log t + c * m * log log t) with t at least 3. With `f(t, pulls)`, a set
    gets the largest value among its arms. The family is Bernoulli, binomial or Gaussian.

    Args:
        c: The weight of m * log log t.
        scale: The weight of log t, at least 0.
        f: A function `f(t, pulls)`, such as `Plus()`, that replaces the formula. Then leave `c` and `scale` out.
        family: The reward family whose KL is used; by default the environment's.

    >>> paper_4m = ESCB(c=4)

    Reference: Luedtke, Kaufmann and Chambaz (2016), equation 12, https://hal.science/hal-01338733v1, after Combes et
    al. (2015), https://arxiv.org/abs/1502.03475.
    """

    c: Constant = constant(0.0, unit=1)
    scale: Constant = constant(1.0, low=0, unit=0.25)
    f: Function | None = eqx.field(default=None, converter=as_pytree)
    leaps: ClassVar[bool] = True
    settings: ClassVar[frozenset[Setting]] = frozenset({"listed", "cascade"})

    def __check_init__(self) -> None:
        require_one_formula(self)

    def resolve(self, game: Game) -> Self:
        return self.replace(f=resolved(self.f, game))

    def exploration(self, game: Game) -> Exploration:
        return Exploration(self.scale, self.c * game.choose, self.f)

    def check(self, game: Game) -> None:
        super().check(game)
        if not isinstance(family := self.assumed(game), families.Binomial | families.Gaussian):
            raise ValueError(f"ESCB has no bound for {type(family).__name__} rewards; use KLCUCB().")
        k, m = game.arms, game.choose
        digits = (math.lgamma(k + 1) - math.lgamma(m + 1) - math.lgamma(k - m + 1)) / math.log(10)
        if game.actions is None and (digits > 18 or math.comb(k, m) * m > MOST_MEMBERS):
            sets = f"about 10^{digits:.0f}" if digits > 18 else f"{math.comb(k, m):,}"
            raise ValueError(
                f"ESCB would rank {sets} sets of {m} of {k} arms in each round, and its limit is "
                f"{MOST_MEMBERS // m:,}. Use KLCUCB() or Thompson(), which rank single arms."
            )

    def init(self, game: Game, key: Array) -> _State:
        statistics = Statistics.empty(game.arms, binary=game.rewards.binary)
        order = jnp.argsort(-game.priority) if game.actions is None else jnp.arange(game.arms)
        return _State(statistics, order.astype(jnp.int32), jnp.full(_set_count(game), 0.1, float))

    def working_size(self, game: Game) -> int:
        return _set_count(game) * game.choose

    def _terms(self, statistics: Statistics, budgets: Array, order: Array, game: Game) -> _Terms:
        """What the index needs of each arm, for each set, in shape [choose, sets].

        Sets are listed by the priority of their arms, so that neither a tie nor a rounding error
        can favour the order in which the user listed them.
        """
        family, members = self.assumed(game), _members(game)
        if isinstance(family, families.Gaussian):
            terms = _gaussian_terms(statistics, family.sigma, budgets, game)
        else:
            # An arm with no observation gets the top of the range.
            terms = jnp.where(statistics.counts > 0, statistics.total, 1), statistics.shortfall(int(family.support[1]))

        first, second = take(take(terms, order), members)
        return first, second, take(take(budgets, order), members) if budgets.ndim else budgets[None, None]

    def _set_scores(self, terms: _Terms, prices: Array, game: Game) -> tuple[Array, Array]:
        """An increasing function of each set's index, and the prices to start from next time."""
        solve = _gaussian_rank if isinstance(self.assumed(game), families.Gaussian) else joint_rank
        first, second, budgets = terms
        return solve(first, second, largest(budgets), prices)

    def _choose(self, state: _State, game: Game, t: Array) -> tuple[Choice, Array, Array]:
        budgets = self.exploration(game).budget(t, jnp.maximum(state.statistics.pulls, 1))
        scores, prices = self._set_scores(self._terms(state.statistics, budgets, state.order, game), state.prices, game)
        waiting = state.statistics.counts == 0
        if game.actions is not None:
            # With no opening, the sets that hold an unobserved arm come first.
            if game.delayed:
                waiting = jnp.where(game.lag > 0, find_due_arms(waiting, game, t), waiting)
            unobserved = game.actions.sums(waiting.astype(jnp.int32))
            best = top(jnp.where(unobserved > 0, jnp.inf, scores), 1, game.set_priority)[0]  # pyright: ignore[reportArgumentType]
            return Choice(game.actions.at(best), state=state._replace(prices=prices)), scores, best
        best = top(scores, 1, in_listed_order(len(scores)))[0]
        arms = jnp.where(best < len(scores), take(state.order, jnp.asarray(_members(game))[:, best]), game.arms)
        arms = cycle_waiting_arms(arms, waiting, game, t)
        return with_opening(arms, game, t)._replace(state=state._replace(prices=prices)), scores, best

    def select(self, state: _State, game: Game, t: Array, key: Array) -> Choice:
        return self._choose(state, game, t)[0]

    def update(self, state: _State, game: Game, t: Array, feedback: Feedback, key: Array) -> _State:
        return self.absorb(state, game, feedback.arms, 1, feedback.rewards)

    def absorb(self, state: _State, game: Game, arms: Array, pulls: Array | int, rewards: Array) -> _State:
        return state._replace(statistics=state.statistics.observe_at(arms, rewards, pulls))

    def leap_obstacle(self, game: Game) -> str | None:
        if self.f is not None or isinstance(self.assumed(game), families.Gaussian):
            return "ESCB leaps only with its own f(t) and the Bernoulli or binomial family"
        return super().leap_obstacle(game)

    def first_hint(self, game: Game) -> StepSize:
        return StepSize.first()

    def block(self, state: _State, hint: StepSize, game: Game, start: BlockStart) -> tuple[Choice, Array, StepSize]:
        return proven_block(self.lead(state, game, start.t), hint, start)

    def lead(self, state: _State, game: Game, t: Array) -> Proof:
        choice, scores, best = self._choose(state, game, t)
        leading = jnp.arange(len(scores), dtype=best.dtype) == best

        def after(rounds: Array) -> Lead:
            # Rival sets share arms with the chosen one, and get the best rewards from them.
            pulls = jnp.where(is_chosen(choice.arms, game), rounds, 0)

            def terms_after(reward: float, time: Array) -> _Terms:
                statistics = state.statistics.observe(pulls * reward, pulls)
                return self._terms(statistics, self.exploration(game).budget(time, pulls), state.order, game)

            worst, luckiest = terms_after(0, t), terms_after(self.assumed(game).support[1], t + rounds)
            terms = jax.tree.map(lambda low, high: jnp.where(leading, low, high), worst, luckiest)
            limits = self._set_scores(terms, choice.state.prices, game)[0]
            return Lead.of(limits, leading).only_if(self.exploration(game).never_falls_from(t))

        return Proof(choice, Lead.of(scores, leading), after)


def _set_count(game: Game) -> int:
    return math.comb(game.arms, game.choose) if game.actions is None else len(game.actions.sets or ())


def _members(game: Game) -> np.ndarray:
    """Every set, in shape [choose, sets]."""
    if game.actions is not None:
        return game.actions.members
    return np.array(list(itertools.combinations(range(game.arms), game.choose)), np.int32).T


def _gaussian_terms(statistics: Statistics, sigma: Array, budgets: Array, game: Game) -> tuple[Array, Array]:
    """Each arm's lead over the m-th best mean, and the variance of its mean."""
    variances = jnp.square(sigma) / statistics.pulls
    leads = statistics.mean - nth_largest(statistics.mean, game.choose)
    if game.actions is not None:
        return leads, variances
    # An arm that leads by more than any bonus is in the best set anyway, and would drown the others' digits.
    budget = jnp.maximum(largest(jnp.atleast_1d(budgets)), 1)
    return jnp.minimum(leads, 2 * jnp.sqrt(2 * budget * total(variances))), variances


def _gaussian_rank(means: Array, variances: Array, budget: Array, prices: Array) -> tuple[Array, Array]:
    return total(means) + jnp.sqrt(2 * budget * total(variances)), prices
