"""What the leap engine asks of a policy."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import Numbers
from jaxbandits.game import Choice, Game
from jaxbandits.numerics.floats import epsilon
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import largest, take
from jaxbandits.policies.base import Policy


class BlockStart(NamedTuple):
    """The start of a block: the round, the most rounds that it may take, each arm's pulls, and fresh bits."""

    t: Array
    room: Array
    pulls: Array
    stream: Stream


class Lead(NamedTuple):
    """The score of the weakest chosen arm or set, and that of its strongest rival."""

    chosen: Array
    rival: Array

    @classmethod
    def of(cls, scores: Array, chosen: Array) -> "Lead":
        return cls(-largest(jnp.where(chosen, -scores, -jnp.inf)), largest(jnp.where(chosen, -jnp.inf, scores)))

    @property
    def gap(self) -> Array:
        return self.chosen - self.rival

    def only_if(self, valid: Array | bool) -> "Lead":
        """This bound on the lead where it is `valid`, and otherwise no lead."""
        return self._replace(chosen=jnp.where(valid, self.chosen, -jnp.inf))

    @property
    def certain(self) -> Array:
        """Whether the gap is more than rounding in the two scores could explain."""
        return (self.gap > 16 * epsilon() * jnp.abs(self.rival)) | (self.gap == jnp.inf)


@runtime_checkable
class Leaper(Protocol):
    """A policy that can say for how many rounds its choice will last.

    It keeps a `hint` from block to block, apart from its state.
    """

    def first_hint(self, game: Game) -> Any: ...

    def block(self, state: Any, hint: Any, game: Game, start: BlockStart) -> tuple[Choice, Array, Any]:
        """The choice, the rounds for which it holds whatever the rewards, and the next hint."""
        ...

    def absorb(self, state: Any, game: Game, arms: Array, pulls: Array | int, rewards: Array) -> Any:
        """The state after so many pulls of each of the arms, with these sums of rewards."""
        ...


class Proof(NamedTuple):
    """A deterministic policy's choice, its lead, and a function that bounds the lead from below.

    The function takes a number of further rounds in which the same arms are chosen.
    """

    choice: Choice
    now: Lead
    after: Callable[[Array], Lead]

    @classmethod
    def settled(cls, choice: Choice, for_good: Array) -> "Proof":
        """The proof for a choice that holds either for good or for one round."""
        lead = Lead(jnp.where(for_good, jnp.inf, 0), jnp.zeros(()))
        return cls(choice, lead, lambda _: lead)


class StepSize(NamedTuple):
    """What sizes the next block. It affects the speed, never the distribution."""

    slope: Array
    """The lead that the last block could have lost, for each relative increase in pulls."""
    rounds: Array

    @classmethod
    def first(cls) -> "StepSize":
        return cls(jnp.ones(()), jnp.ones((), int))


def proven_block(proof: Proof, step: StepSize, start: BlockStart) -> tuple[Choice, Array, StepSize]:
    """Guess a block's length, and keep it if the lead survives the worst rewards for so long."""
    choice, now, after = proof
    # An index moves at a rate of about 1 / pulls, so the least pulled arm sets the scale.
    scale = jnp.maximum(-largest(-take(start.pulls, choice.arms).astype(float)), 1)
    guess = 0.97 * now.gap / step.slope * scale
    further = jnp.where(guess < jnp.inf, guess, 2 * step.rounds.astype(float))
    further = jnp.clip(further, 1, jnp.maximum(start.room - 1, 1).astype(float)).astype(int)
    later = after(further)
    rounds = jnp.where(later.certain & ~jnp.asarray(choice.in_order), further + 1, 1)
    slope = (now.gap - later.gap) / further.astype(float) * scale
    return choice, rounds, StepSize(jnp.where((slope > 0) & (slope < jnp.inf), slope, step.slope), rounds)


def reward_ends(policy: Policy, game: Game) -> tuple[Numbers, Numbers]:
    """The least and greatest reward, in the policy's units."""
    units = policy.reward_units(game)
    if units == "unit":
        return 0, 1
    (low, high, _), origin = game.rewards.as_paid, game.rewards.origin
    return (low + origin, high + origin) if units == "raw" and origin is not None else (low, high)
