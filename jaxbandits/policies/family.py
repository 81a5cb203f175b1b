"""The base for policies that assume a reward family."""

import equinox as eqx
import numpy as np

from jaxbandits import families
from jaxbandits.checks import is_traced
from jaxbandits.game import Game
from jaxbandits.policies.base import Policy, Units


class FamilyPolicy(Policy):
    """A policy that assumes a reward family: the one that the user names, or the environment's."""

    family: families.Family | None = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        if not isinstance(self.family, families.Family | None):
            raise TypeError(f"{self.name}'s family is {self.family!r:.80}; give one such as jb.families.Bernoulli().")

    def assumed(self, game: Game) -> families.Family:
        return game.rewards.family if self.family is None else self.family

    def reward_units(self, game: Game) -> Units:
        family = self.assumed(game)
        if isinstance(family, families.Bernoulli):
            return "unit"
        return "shifted" if isinstance(family, families.Gaussian) else "raw"

    def check(self, game: Game) -> None:
        super().check(game)
        family, ends = self.assumed(game), (game.rewards.low, game.rewards.high)
        if self.reward_units(game) != "unit" and not is_traced(ends):
            (low, high), least, most = family.support, np.min(ends[0]), np.max(ends[1])
            if least < low or most > high:
                raise ValueError(
                    f"{self.name} assumes {type(family).__name__} rewards, in [{low}, {high}], but these range over "
                    f"[{least:g}, {most:g}]. Leave family out to use the environment's."
                )
