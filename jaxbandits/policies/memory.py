"""The base for wrappers that keep a record of the last rounds."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import Domain, is_traced, whole
from jaxbandits.game import Game
from jaxbandits.ops import put, take
from jaxbandits.policies.base import Constant, Policy, constant
from jaxbandits.policies.wrappers import Nesting

_LONGEST_MEMORY = 10**7


class Remembering(Nesting):
    """A wrapper that keeps the last `rounds` rounds in the field `ring` of its state.

    The ring's size is a power of 4 with room for `rounds` to double, so a sweep or a gradient
    seldom needs another compilation. A traced `rounds` needs `capacity`, its largest value.
    """

    rounds: Constant = constant(low=0, high=_LONGEST_MEMORY, unit=10)
    capacity: int = eqx.field(static=True, repr=False, default=0, metadata={"derived": True})

    def __init__(self, policy: Policy, rounds: Constant, *, capacity: int | None = None) -> None:
        self.policy, self.rounds = policy, rounds
        if capacity is None:
            if np.ndim(rounds):
                raise ValueError(f"{self.name}'s rounds is {rounds}; give one number. A sweep is a list of policies.")
            if is_traced(rounds):
                raise TypeError(f"{self.name}'s rounds is traced; also give capacity=, the most that it can be.")
            Domain(0, _LONGEST_MEMORY).require(f"{self.name}'s rounds", rounds)
            bits = int(2 * rounds + 4).bit_length()
            capacity = 4 ** ((bits + 1) // 2)
        self.capacity = whole("capacity", capacity, 1, 16 * _LONGEST_MEMORY)

    @property
    def whole_rounds(self) -> Array:
        return jnp.round(self.rounds).astype(int)

    @property
    def slots(self) -> int:
        return self.capacity + 1

    def domain(self, name: str, game: Game) -> Domain:
        domain = super().domain(name, game)
        return domain._replace(high=self.capacity) if name == "rounds" else domain

    def stored_size(self, game: Game) -> int:
        return (3 + (game.rewards.dimensions or 0)) * self.slots * game.pull + super().stored_size(game)

    def without_history(self, state: Any) -> Any:
        return super().without_history(state)._replace(ring=None)

    def turn[Tree](self, ring: Tree, t: Array, entry: Tree) -> tuple[Tree, Tree]:
        """The ring with this round's entry, and the entry of `rounds` rounds ago."""
        now, then = ((time % self.slots).astype(jnp.int32)[None] for time in (t, t - self.whole_rounds))
        ring = put(ring, now, jax.tree.map(lambda x: x[None], entry))
        return ring, jax.tree.map(lambda x: x[0], take(ring, then))
