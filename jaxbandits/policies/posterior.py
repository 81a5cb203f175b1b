"""The base for index policies that rank the arms by a point of their posteriors."""

from typing import TYPE_CHECKING, Self

from jax import Array

from jaxbandits.checks import Domain, Numbers
from jaxbandits.families import Bounded, Statistics
from jaxbandits.game import Game
from jaxbandits.policies.family import FamilyPolicy
from jaxbandits.policies.index import IndexPolicy


class PosteriorPolicy(FamilyPolicy, IndexPolicy):
    """An index policy with a family's prior. A subclass declares the fields `alpha` and `beta`, which may be None."""

    if TYPE_CHECKING:
        alpha: Numbers
        beta: Numbers

    @property
    def uses_variance(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return isinstance(self.family, Bounded)

    def resolve(self, game: Game) -> Self:
        family = self.assumed(game)
        alpha, beta = family.prior_given(self.alpha, self.beta)
        # `uses_variance` has no game to read the family from.
        return self.replace(alpha=alpha, beta=beta, family=family if isinstance(family, Bounded) else self.family)

    def domain(self, name: str, game: Game) -> Domain:
        if name not in ("alpha", "beta"):
            return super().domain(name, game)
        return self.assumed(game).prior_domains[name == "beta"]

    def get_prior(self, game: Game) -> tuple[Numbers, Numbers]:
        """The prior's constants (alpha, beta), in the policy's reward units."""
        alpha, beta = self.assumed(game).prior_given(self.alpha, self.beta)
        return game.rewards.shifted(alpha) if self.reward_units(game) == "shifted" else alpha, beta

    def score_of(self, index: Array, statistics: Statistics, game: Game) -> Array:
        return self.assumed(game).draw_of_rank(index)
