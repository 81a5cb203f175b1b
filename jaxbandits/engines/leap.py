"""The leap engine, which plays at once the rounds in which the choice provably cannot change.

A block's length depends only on the past, and its pulls and rewards are drawn exactly, so runs
have the scan engine's distribution. Each run has its own clock.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.backends.batch import anywhere, time_loop, until_each_ends
from jaxbandits.engines.lanes import (
    BatchState,
    Lane,
    Lanes,
    Randomness,
    Snapshot,
    blank_records,
    draw_randomness,
    each_lane,
)
from jaxbandits.engines.round import RunState, begin_run, shown_game, snapshot
from jaxbandits.numerics.arms import put, take
from jaxbandits.numerics.discrete import subset_counts
from jaxbandits.policies.leaping import BlockStart, Leaper


class _Runs(NamedTuple):
    run: RunState
    hint: Any
    slot: Array
    """The position of the next recorded time."""


_Moving = tuple[Array, _Runs, Snapshot]
"""Each run's clock, state and records."""


def _leap(lane: Lane, run: RunState, hint: Any, t: Array, stop: Array) -> tuple[RunState, Any, Array]:
    """Play one block of one run, ending no later than `stop`."""
    policy, environment, randomness = lane.policy, lane.environment.additive, lane.randomness
    game = shown_game(lane, run.environment, t)
    assert environment is not None
    assert isinstance(policy, Leaper)
    start = BlockStart(t, stop - t, run.pull_counts(lane), randomness.select.at(t))
    choice, rounds, hint = policy.block(run.policy, hint, game, start)
    arms, in_order, rounds = choice.arms, jnp.asarray(choice.in_order), jnp.minimum(rounds, start.room)
    run = run if choice.state is None else run._replace(policy=choice.state)
    pulls, chosen = jnp.broadcast_to(rounds, arms.shape), None
    if run.chosen is not None:
        spread = subset_counts(randomness.pulls.at(t), rounds, game.choose, game.pull)
        pulls = jnp.where(in_order, jnp.where(jnp.arange(game.choose) < game.pull, rounds, 0), spread)
        chosen = put(run.chosen, arms, take(run.chosen, arms) + rounds)
    counts = take(run.pull_counts(lane), arms)
    rewards = environment.pay_many(randomness.rewards.branch(arms).at(counts), arms, pulls)
    state = policy.absorb(run.policy, game, arms, pulls, lane.in_policy_units(rewards, pulls))
    return run.after_pulls(arms, counts, rewards, pulls)._replace(policy=state, chosen=chosen), hint, t + rounds


def _begin(lane: Lane) -> RunState:
    # A block draws only the sum of its rewards, which gives their variance only if they are 0 or 1.
    return begin_run(lane, variance=False)


def first_block(lane: Lane, stop: Array) -> RunState:
    assert isinstance(lane.policy, Leaper)
    return _leap(lane, _begin(lane), lane.policy.first_hint(lane.game), jnp.zeros_like(stop), stop)[0]


def start(lanes: Lanes) -> BatchState:
    """The batch before its first round."""
    randomness, zeros = draw_randomness(lanes), jnp.zeros(len(lanes.run), int)
    run = each_lane(_begin, lanes, randomness)
    runs = _Runs(run, each_lane(lambda lane: lane.policy.first_hint(lane.game), lanes, randomness), zeros)
    return BatchState(zeros, randomness, runs, blank_records(lanes, each_lane(snapshot, lanes, randomness, run, zeros)))


def advance(lanes: Lanes, state: BatchState, steps: Array) -> BatchState:
    """Play at least `steps` more blocks of each run, stopping at the last recorded time."""
    times = lanes.times

    def one_block(lane: Lane, t: Array, runs: _Runs, records: Snapshot) -> _Moving:
        run, hint, slot = runs
        stop = times.at[slot].get(mode="clip")
        # A finished run plays blocks of no rounds, which change nothing.
        run, hint, t = _leap(lane, run, hint, t, stop)
        # Writing every step is cheaper than asking; the last write to a slot is the one on time.
        records = put(records, slot[None], jax.tree.map(lambda x: x[None], snapshot(lane, run, t)))
        return t, _Runs(run, hint, slot + jnp.where((t == stop) & (slot < len(times)), 1, 0)), records

    def going(moving: _Moving) -> Array:
        return moving[0] < times[-1]

    def play(fixed: tuple[dict[str, Any], Randomness], moving: _Moving, steps: Array) -> _Moving:
        own, randomness = fixed

        def step(carry: tuple[Array, _Moving]) -> tuple[Array, _Moving]:
            return carry[0] + 1, each_lane(one_block, lanes.with_own(own), randomness, *carry[1])

        def blocks(steps: Array, carry: tuple[Array, _Moving]) -> tuple[Array, _Moving]:
            return lax.while_loop(lambda carry: (carry[0] < steps) & anywhere(going(carry[1])), step, carry)

        return time_loop(blocks, steps, (jnp.zeros((), int), moving))[1]

    fixed, moving = (lanes.own, state.randomness), (state.t, state.runs, state.records)
    t, runs, records = until_each_ends(play, going, fixed, moving, jnp.asarray(steps))
    return BatchState(t, state.randomness, runs, records)
