"""The base for policies that choose the arms with the largest indices."""

import abc
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandits.declarations import declares
from jaxbandits.families import Statistics
from jaxbandits.game import Choice, Feedback, Game
from jaxbandits.ops import largest, put, take, total
from jaxbandits.policies.leaping import BlockStart, Lead, Proof, StepSize, proven_block, reward_ends
from jaxbandits.policies.probes import probe_index
from jaxbandits.policies.ranking import Ranking, RankingPolicy, is_chosen


class IndexPolicy(RankingPolicy):
    """Choose the arms with the largest `index`, after an opening that pulls every arm.

    An arm with no observation has index +inf, and ties follow the run's random priority.

    >>> class MyUCB(IndexPolicy):
    ...     a: float = 0.5
    ...
    ...     def index(self, statistics, t, game):
    ...         return statistics.mean + jnp.sqrt(self.a * jnp.log(t) / statistics.pulls)

    Reference: Luedtke, Kaufmann and Chambaz (2016), Algorithm KL-CUCB and its footnotes,
    https://hal.science/hal-01338733v1.
    """

    random: ClassVar[bool] = False
    """Set this to have `index` called with a fresh key as its last argument."""

    scores_unobserved: ClassVar[bool] = False
    """Set this if `index` itself scores the arms that have 0 pulls, as a prior does."""

    counts_pulls: ClassVar[bool] = False
    """Whether `update` counts every pull, which spares the engine its own count. It is not inherited."""

    uses_variance: ClassVar[bool] = False
    """Set this to have `statistics.variance`."""

    monotone: ClassVar[bool] = False
    """Set this to allow leaping, if an arm's index depends on no other arm, never falls as t or
    its rewards grow, and never rises with a reward at the bottom of the range. It is not inherited."""

    # A random index takes a key too, so no one signature fits.
    @abc.abstractmethod
    def index(self, *args: Any, **kwargs: Any) -> Array:
        """Compute each arm's index. Define it as `index(self, statistics, t, game)`.

        Args:
            *args: The arms' `Statistics`, the rounds played `t` as a float, the `Game`, and a key if `random` is set.
            **kwargs: None are passed.

        Returns:
            One number for each arm. It may be any increasing function of the index, which `score_of` then undoes.
        """

    def score_of(self, index: Array, statistics: Statistics, game: Game) -> Array:
        """Turn what `index` returned into the bound or draw itself, to show in a trace or to add up over a set.

        Args:
            index: What `index` returned.
            statistics: What has been seen of each arm.
            game: The rules of the game.

        Returns:
            Each arm's score; by default `index` itself.
        """
        return index

    def monotone_from(self, t: Array, game: Game) -> Array | bool:
        """Say whether `monotone` holds from round t on, for an index that falls in its first rounds.

        Args:
            t: The number of rounds already played.
            game: The rules of the game.

        Returns:
            Whether it holds; by default True.
        """
        return True

    def cache(self, statistics: Statistics, game: Game) -> Any:
        """Compute the terms of the index that do not depend on t. They are recomputed only for the pulled arms.

        Args:
            statistics: What has been seen of some arms, which may be only the pulled ones.
            game: The rules of the game.

        Returns:
            A pytree of arrays with an entry for each of those arms, which `index` finds in `statistics.cached`.
        """
        return None

    def with_cache(self, statistics: Statistics, game: Game) -> Statistics:
        return statistics._replace(cached=self.cache(self._as_shown(statistics), game))

    def scores(self, statistics: Statistics, t: Array, game: Game, key: Array | None = None) -> Array:
        """Call `index`, and put the arms that have no observation first.

        Args:
            statistics, t, game, key: As `index` takes them.

        Returns:
            Each arm's index, or +inf if it has no observation and `scores_unobserved` is not set.
        """
        index = self._checked_index(self._as_shown(statistics), t, game, key)
        return index if self.scores_unobserved else jnp.where(statistics.counts > 0, index, jnp.inf)

    def _as_shown(self, statistics: Statistics) -> Statistics:
        if self.scores_unobserved:
            return statistics
        # Formulas never divide by zero, so no NaN leaks through `where` into a gradient.
        return statistics._replace(counts=jnp.where(statistics.counts > 0, statistics.counts, 1))

    def _checked_index(self, statistics: Statistics, t: Array, game: Game, key: Array | None) -> Array:
        keys = (key,) if self.random else ()
        index = jnp.asarray(self.index(statistics, jnp.asarray(t, float), game, *keys), float)
        if index.shape != (game.arms,):
            raise ValueError(f"{self.name}.index returned shape {index.shape}; return one number an arm.")
        return index

    def init(self, game: Game, key: Array) -> Statistics:
        empty = Statistics.empty(game.arms, binary=game.rewards.binary, variance=self.uses_variance)
        return self.with_cache(empty, game)

    def rank(self, state: Statistics, game: Game, t: Array, key: Array | None) -> Ranking:
        # After the opening every arm has an observation, which saves a pass over the arms.
        all_observed = self.opening and game.is_free and not game.delayed and game.clock is None
        index = self._checked_index if all_observed else self.scores
        ranks = index(state, t if game.clock is None else game.clock, game, key)
        waiting = is_infinite = state.counts == 0
        if self.scores_unobserved:
            is_infinite = waiting & (ranks == jnp.inf)
            # Unobserved arms that tie for the best finite rank, as under a common prior, wait in the same way.
            is_tied = waiting & (ranks == largest(ranks))
            waiting = is_infinite | (is_tied & (total(is_tied.astype(jnp.int32)) > 1))
        return Ranking(ranks, lambda: jnp.where(is_infinite, jnp.inf, self.score_of(ranks, state, game)), waiting)

    def update(self, state: Statistics, game: Game, t: Array, feedback: Feedback, key: Array) -> Statistics:
        return self.absorb(state, game, feedback.arms, 1, feedback.rewards)

    def absorb(self, state: Statistics, game: Game, arms: Array, pulls: Array | int, rewards: Array) -> Statistics:
        pulled = take(state._replace(cached=None), arms).observe(rewards, pulls)
        return put(state, arms, self.with_cache(pulled, game))

    def pull_counts(self, state: Statistics) -> Array | None:
        return state.counts if declares(self, "counts_pulls") else None

    def leap_obstacle(self, game: Game) -> str | None:
        if declares(self, "leaps"):
            return None
        if not declares(self, "monotone"):
            return f"{self.name} does not itself declare `monotone = True`"
        if self.uses_variance or self.random:
            return f"{self.name}'s index is random or uses the variance"
        probe_index(self, game)
        return None

    def first_hint(self, game: Game) -> Any:
        return StepSize.first()

    def block(self, state: Statistics, hint: Any, game: Game, start: BlockStart) -> tuple[Choice, Array, Any]:
        return proven_block(self.lead(state, game, start.t), hint, start)

    def lead(self, state: Statistics, game: Game, t: Array) -> Proof:
        """Bound how long this round's choice will stay the same, for the leap engine.

        Args:
            state: The policy's statistics.
            game: The rules of the game.
            t: The number of rounds already played.

        Returns:
            A `Proof` with the choice, its lead now, and a function that bounds its lead after so many more rounds.
        """
        ranking = self.rank(state, game, t, None)
        choice = self.choose(ranking, game, t)
        chosen = is_chosen(choice.arms, game)

        def after(rounds: Array) -> Lead:
            # The chosen arms get the worst rewards and this round's bonus; their rivals get the last round's.
            pulls = jnp.where(chosen, rounds, 0)
            worst = self.with_cache(state.observe(pulls * reward_ends(self, game)[0], pulls), game)
            times = jnp.where(chosen, t.astype(float), (t + rounds).astype(float))
            limits = self.index(self._as_shown(worst), times, game)
            limits = jnp.where(state.counts > 0, limits, jnp.where(chosen, -jnp.inf, jnp.inf))
            return Lead.of(limits, chosen).only_if(self.monotone_from(t, game))

        return Proof(choice, Lead.of(ranking.ranks, chosen), after)
