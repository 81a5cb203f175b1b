"""Thompson sampling with conjugate priors."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandits import families
from jaxbandits.checks import Numbers
from jaxbandits.declarations import declares
from jaxbandits.families import Statistics
from jaxbandits.game import Choice, Feedback, Game
from jaxbandits.numerics.continuous import log_gamma
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import largest, put, total
from jaxbandits.policies.base import Constant, constant
from jaxbandits.policies.empirical import Counting
from jaxbandits.policies.leaping import BlockStart
from jaxbandits.policies.posterior import PosteriorPolicy
from jaxbandits.policies.ranking import Ranking
from jaxbandits.policies.thinning import Flags, thinned_block


class Thompson(PosteriorPolicy):
    """Draw each mean from its posterior, and choose the m largest draws.

    For Bernoulli rewards the draw is Beta(alpha + successes, beta + failures), with
    alpha = beta = 1 by default; under that family any other bounded reward r counts as a success
    with probability r, after rescaling. `Resampled` arms have the family `Bounded`, whose posterior
    has the same prior and learns each arm's variance. Each family in `jaxbandits.families` says what
    `alpha` and `beta` mean for it.

    Args:
        alpha: The prior's first constant, as one number or one for each arm; by default the family's own.
        beta: The prior's second constant, as one number or one for each arm; by default the family's own.
        family: The reward family whose posterior is used; by default the environment's.

    >>> optimistic_about_the_first = Thompson(alpha=[5, 1, 1], beta=1)

    Reference: Luedtke, Kaufmann and Chambaz (2016), section 4.2 and Theorem 5, https://hal.science/hal-01338733v1.
    """

    alpha: Numbers = constant(None, per_arm=True)
    beta: Numbers = constant(None, per_arm=True)

    opening: ClassVar[bool] = False
    random: ClassVar[bool] = True
    scores_unobserved: ClassVar[bool] = True
    leaps: ClassVar[bool] = True

    # Where arms are close at the margin no round is skipped, and each costs dozens of the scan's.
    leaps_from: ClassVar[int] = 10**9

    def _binarises_rewards(self, game: Game) -> bool:
        family = self.assumed(game)
        return isinstance(family, families.Bernoulli) and not isinstance(family, families.Bounded)

    def init(self, game: Game, key: Array) -> Statistics:
        variance = isinstance(self.assumed(game), families.Bounded)
        return Statistics.empty(game.arms, binary=self._binarises_rewards(game), variance=variance)

    def index(self, statistics: Statistics, t: Array, game: Game, key: Array) -> Array:
        return self.assumed(game).posterior_rank(key, statistics, *self.get_prior(game))

    def update(self, state: Statistics, game: Game, t: Array, feedback: Feedback, key: Array) -> Statistics:
        rewards = feedback.rewards
        if self._binarises_rewards(game) and not game.rewards.binary:
            rewards = Stream.of(key).at(jnp.arange(len(rewards), dtype=jnp.int32)).uniform() <= rewards
        return self.absorb(state, game, feedback.arms, 1, rewards)

    def leap_obstacle(self, game: Game) -> str | None:
        if not declares(self, "leaps"):
            return f"{self.name} may play otherwise than Thompson, and does not itself declare `leaps = True`"
        family = self.assumed(game)
        if (
            isinstance(family, families.Binomial)
            and declares(family, "pays_directly")
            and family.support == game.rewards.family.support
            and (game.rewards.binary or family.trials > 1)
        ):
            return None
        return "Thompson leaps only on Bernoulli or binomial arms, with their own family"

    def first_hint(self, game: Game) -> Flags:
        return Flags.none(game.arms)

    def block(self, state: Statistics, hint: Flags, game: Game, start: BlockStart) -> tuple[Choice, Array, Flags]:
        trials = int(self.assumed(game).support[1])
        alpha, beta = (self.alpha + state.total, self.beta + state.shortfall(trials))
        arms, rounds, flags = thinned_block(alpha, beta, trials, hint, game, start.room, start.stream)
        return Choice(arms), rounds, flags


class MultinomialThompson(Counting):
    """Draw each arm's distribution from Dirichlet(alpha + counts), and choose the m largest means.

    It needs rewards with a few known values, as `FiniteSupport` has.

    Args:
        alpha: The prior's count for each possible reward, above 0.

    >>> MultinomialThompson().alpha
    1.0

    Reference: Riou and Honda (2020), https://proceedings.mlr.press/v117/riou20a.html.
    """

    alpha: Constant = constant(1.0, low=0, strict=True)
    opening: ClassVar[bool] = False

    def init(self, game: Game, key: Array) -> Array:
        return self.no_counts(game)

    def rank(self, state: Array, game: Game, t: Array, key: Array) -> Ranking:
        shapes = self.alpha + state.T.astype(float)
        logs = log_gamma(Stream.of(key), shapes.ravel()).reshape(shapes.shape)
        weights, values = jnp.exp(logs - largest(logs)[None]), self.values(game)[:, None]
        # The odds of the mean keep apart the draws that would round to 1.
        above, below = total(weights * values), total(weights * (1 - values))
        return Ranking(above / below, lambda: above / (above + below))

    def update(self, state: Array, game: Game, t: Array, feedback: Feedback, key: Array) -> Array:
        return put(state, feedback.arms, self.counted(state, game, feedback))
