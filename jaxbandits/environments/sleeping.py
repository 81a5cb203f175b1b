"""Arms that come and go."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import Numbers, as_floats, is_traced, namespace, require
from jaxbandits.environments.base import Context, Environment, Outcome, Truth, Turn
from jaxbandits.environments.instance_axes import find_instance_axes
from jaxbandits.game import Game, Rewards
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import take
from jaxbandits.pytrees import as_pytree

# Under a longer horizon a function is not scanned, and every arm counts as sometimes available.
_MAX_SCANNED_ROUNDS = 2**30
_BLOCK_ROUNDS = 256


def _validate_probability(values: Numbers) -> None:
    require("available", values, (values >= 0) & (values <= 1), "give a probability from 0 to 1")


def _find_never_available(availability: Numbers) -> tuple[int, ...]:
    """The arms whose entries, along the last axis, are all 0; or none if they are traced."""
    if is_traced(availability):
        return ()
    return tuple(np.flatnonzero(~np.asarray(availability).reshape(-1, np.shape(availability)[-1]).any(0)).tolist())


def _scan_availability(function: Callable[[Array], Array], horizon: int) -> Array:
    """Whether each arm is available in any round. The scan ends once every arm has been."""

    def scan_block(start: Array | int) -> Array:
        return jax.vmap(function)(jnp.minimum(start + jnp.arange(_BLOCK_ROUNDS), horizon - 1)).any(0)

    with jax.ensure_compile_time_eval():
        is_seen = scan_block(0)
        if is_traced(is_seen) or is_seen.all() or horizon <= _BLOCK_ROUNDS:
            return is_seen
        return jax.lax.while_loop(
            lambda state: (state[0] < horizon) & ~state[1].all(),
            lambda state: (state[0] + _BLOCK_ROUNDS, state[1] | scan_block(state[0])),
            (_BLOCK_ROUNDS, is_seen),
        )[1]


class Sleeping(Environment):
    """Another environment, of whose arms only some are available in each round.

    A policy sees which, in `game.available`, and must choose those while any are left. If too few
    are, its other places stay empty. The regret is against the best that were available.

    Args:
        environment: Arms that have means, such as `Bernoulli`, `Drifting`, `Cascade` or `Linear`.
        available: Each arm's chance of being available, as one number or one for each arm; a table of truth values in
            shape [rounds, arms]; or a function of the round, counted from 0.

    >>> from jaxbandits import Bernoulli
    >>> weekdays = Sleeping(Bernoulli([0.6, 0.4]), lambda t: jnp.array([t % 7 < 5, True]))
    >>> Sleeping(Bernoulli([0.6, 0.4]), 0.7).probability.tolist()
    [0.7, 0.7]

    Reference: Kleinberg, Niculescu-Mizil and Sharma (2010), "Regret bounds for sleeping experts and bandits",
    https://doi.org/10.1007/s10994-010-5178-7.
    """

    environment: Environment
    probability: Numbers | None = None
    table: Numbers | None = None
    function: Callable[[Array], Array] | None = None
    never_available: tuple[int, ...] = eqx.field(static=True, default=(), repr=False, metadata={"derived": True})

    instance_fields: ClassVar = ("environment",)

    def __init__(self, environment: Environment, available: Numbers | Callable[[Array], Array]) -> None:
        if not isinstance(environment, Environment) or environment.rewards.sleeping:
            raise TypeError(f"environment is {environment!r:.80}; give arms such as jb.Bernoulli([0.5, 0.4]).")
        if environment.rewards.clicks == "positions":
            raise ValueError("Sleeping does not support a PositionBased environment; use Cascade.")
        self.environment, self.names = environment, environment.names
        if callable(available):
            self.function = as_pytree(available)
            return
        values, arms = as_floats("available", available), environment.arms
        if values.ndim > 2 or values.shape[-1:] not in ((), (arms,)):
            raise ValueError(f"available has shape {values.shape}; give one number, [{arms}], or [rounds, {arms}].")
        if values.ndim == 2:
            require("available", values, (values == 0) | (values == 1), "give true or false in a table")
            self.table = values == 1
        else:
            _validate_probability(values)
            self.probability = namespace(values).broadcast_to(values, (arms,))
        self.never_available = _find_never_available(self.probability if self.table is None else self.table)

    @property
    def arms(self) -> int:
        return self.environment.arms

    @property
    def instances(self) -> int | None:
        return self.environment.instances

    @property
    def rewards(self) -> Rewards:
        return dataclasses.replace(self.environment.rewards, sleeping=True, never_available=self.never_available)

    def check(self, horizon: int, choose: int | None = None) -> None:
        if self.probability is not None:
            _validate_probability(self.probability)
        self.environment.check(horizon, choose)
        if self.table is not None and horizon > self.table.shape[-2]:
            raise ValueError(f"horizon is {horizon:,}, but available has {self.table.shape[-2]:,} rounds; add rows.")

    def resolve(self, horizon: int) -> Self:
        resolved = copy.copy(self)
        availability = self.probability if self.table is None else self.table[..., :horizon, :]
        is_shared = self.function is not None and not any(jax.tree.leaves(find_instance_axes(self).function))
        if is_shared and horizon <= _MAX_SCANNED_ROUNDS:
            # A function that fails does so again when it is played, and the engine then explains the error.
            with contextlib.suppress(TypeError, ValueError, IndexError):
                availability = _scan_availability(self._call_function, horizon)
        if availability is not None and not is_traced(availability):
            vars(resolved)["never_available"] = _find_never_available(availability)
        vars(resolved)["environment"] = self.environment.resolve(horizon)
        return resolved

    def _call_function(self, t: Array) -> Array:
        assert self.function is not None
        available = jnp.asarray(self.function(t))
        if available.shape != (self.arms,) or available.dtype != bool:
            raise ValueError(
                f"available returned {available.dtype} of shape {available.shape}; "
                f"return true or false for each of {self.arms} arms."
            )
        return available

    def init(self, game: Game, key: Array) -> Any:
        return self.environment.init(game, key)

    def truth(self, game: Game, t: Array) -> Truth | None:
        return self.environment.truth(game, t)

    def show(self, state: Any, game: Game, t: Array, key: Array) -> Context:
        if self.function is not None:
            available = self._call_function(t)
        elif self.table is not None:
            available = jnp.asarray(self.table)[t]
        else:
            assert self.probability is not None
            # The inner environment draws from the same key, with counters from 0 up.
            available = Stream.of(key).at(-1 - jnp.arange(self.arms, dtype=jnp.int32)).uniform() <= self.probability
        return self.environment.show(state, game, t, key)._replace(available=available)

    def step(self, state: Any, game: Game, turn: Turn) -> tuple[Any, Outcome]:
        truth = self.truth(game, turn.t)
        if truth is None:
            raise ValueError(
                f"Sleeping needs arms that have means, unlike {type(self.environment).__name__}; "
                "give arms such as Bernoulli or Drifting."
            )
        state, outcome = self.environment.step(state, game, turn)
        pulled = turn.arms if outcome.slots is None else take(turn.arms, outcome.slots)
        seen = take(game.available, pulled) & (True if outcome.seen is None else outcome.seen)
        regret = (
            game.shortfall(truth.gaps, turn.arms) * (game.pull / game.choose)
            if outcome.regret is None
            else outcome.regret
        )
        return state, outcome._replace(seen=seen, regret=regret)
