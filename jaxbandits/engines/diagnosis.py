"""Replay a run whose regret came out as NaN, to say what went wrong and when."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.engines.driver import Driver
from jaxbandits.engines.lanes import Lane, Lanes, draw_randomness, each_lane
from jaxbandits.engines.round import RunState, begin_run, decide, explain, play_round, shown_game
from jaxbandits.ops import total

# A replay of more rounds than this would keep the user waiting for the error.
_LONGEST_REPLAY = 10**6


def _first_fault(lane: Lane, end: Array) -> tuple[Array, ...]:
    def sound(carry: tuple[Array, RunState]) -> Array:
        t, run = carry
        game = shown_game(lane, run.environment, t)
        return (t < end) & (total(game.marks(decide(lane, game, run, t).arms)) == game.choose)

    start = jnp.zeros_like(end), begin_run(lane)
    t, run = lax.while_loop(sound, lambda carry: (carry[0] + 1, play_round(lane, carry[1], carry[0])), start)
    game = shown_game(lane, run.environment, t)
    choice = lane.policy.select(run.policy, game, t, lane.randomness.select.at(t).key)
    return t, jnp.asarray(choice.arms), *explain(lane, game, run, t, missing=0)


def diagnose(driver: Driver, lanes: Lanes, end: int) -> tuple[int, str] | None:
    """The first round, counted from 1, in which a lone lane's policy made an impossible choice; and how."""
    if driver.engine != "scan" or end > _LONGEST_REPLAY:
        return None

    def replay(lanes: Lanes) -> Any:
        with driver.backend.rules.in_use():
            own, randomness = jax.tree.map(lambda x: x[..., 0], (lanes.own, draw_randomness(lanes)))
            return each_lane(_first_fault, lanes.with_own(own), randomness, jnp.asarray(end, int))

    t, arms, scores, probabilities = jax.device_get(jax.jit(replay)(lanes))
    if t == end:
        return None
    if np.isnan(scores).any():
        fault = f"gave arm {np.isnan(scores).argmax()} a NaN score"
    elif probabilities.any() and not (abs(probabilities.sum() - len(arms)) < 1e-3 and (probabilities >= 0).all()):
        fault = f"gave the probabilities {probabilities.round(4).tolist()!r:.200}, which are not a distribution"
    else:
        fault = f"chose the arms {arms.tolist()!r:.200}, of which one is repeated, missing or not allowed"
    return int(t) + 1, fault
