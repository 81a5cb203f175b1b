"""Try a claim of `monotone = True` on random situations, before the leap engine relies on it.

A probe can only refute the claim. It runs eagerly, so it always sees the user's present code.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import is_traced
from jaxbandits.families import Statistics
from jaxbandits.game import Feedback, Game
from jaxbandits.ops import in_listed_order
from jaxbandits.policies.leaping import reward_ends

if TYPE_CHECKING:
    from jaxbandits.policies.index import IndexPolicy

# Solvers leave smaller relative errors than this.
_TOLERANCE = 1e-5


class _Situations(NamedTuple):
    """Rounds in shape [situations], and each arm's pulls and top rewards in shape [situations, arms]."""

    t: np.ndarray
    later: np.ndarray
    pulls: np.ndarray
    more: np.ndarray
    wins: np.ndarray

    @classmethod
    def draw(cls, game: Game) -> "_Situations":
        rng, count = np.random.default_rng(0), int(np.clip(2**16 // game.arms, 4, 1024))

        def up_to(most: np.ndarray) -> np.ndarray:
            """Whole numbers from 1, as likely in each decade."""
            return np.rint(np.maximum(most, 1) ** rng.random(most.shape)).astype(int)

        t = game.arms - 1 + up_to(np.full(count, game.horizon - game.arms))
        later = t + up_to(np.minimum(t, game.horizon - t))
        pulls = up_to(np.repeat(t[:, None] - game.arms + 1, game.arms, 1))
        more = np.minimum(up_to(pulls), (later - t)[:, None])
        return cls(t, later, pulls, more, rng.binomial(pulls, rng.beta(0.5, 0.5, pulls.shape)))

    def refute(self, owner: str, fault: str, found: Array) -> None:
        """Raise an error that names the earliest situation in which the fault was found."""
        if is_traced(found) or not np.any(found):
            return
        found_at = np.asarray(found).reshape(len(self.t), -1).any(1)
        raise ValueError(
            f"{owner} declares `monotone = True`, but {fault}, as in round {self.t[found_at].min():,}, so leaping "
            "would give wrong results. Remove the declaration, and every round will be played."
        )


@contextlib.contextmanager
def _at_once() -> Iterator[None]:
    """Compute in the leap engine's precision, and now, even inside a caller's `jit`."""
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        yield


def _exceeds(first: Array, second: Array) -> Array:
    margin = _TOLERANCE * jnp.minimum(jnp.abs(first), jnp.abs(second)) + 1e-12
    return first > second + margin


def _first_instance(game: Game) -> Game:
    """The game as one run sees it."""
    rewards = game.rewards
    if np.ndim(rewards.low):
        rewards = jax.tree.map(lambda x: x[0], rewards)
    # The leap engine works in float64, where bounded rewards need no origin.
    rewards = dataclasses.replace(rewards, origin=None, centred=None)
    horizon = jnp.asarray(game.horizon)
    return dataclasses.replace(game, rewards=rewards, horizon=horizon, priority=in_listed_order(game.arms))


def probe_exploration(owner: str, f: Callable[[Array, Array], Array], game: Game) -> None:
    """Raise an error if f(t, pulls) is seen to fall with t or to rise with the pulls."""
    if is_traced(f):
        return
    seen = _Situations.draw(game)

    def budget(t: np.ndarray, pulls: np.ndarray) -> Array:
        values = jax.vmap(f)(jnp.asarray(np.maximum(t, 3), float), jnp.asarray(pulls, float))
        return jnp.maximum(values, 0)

    with _at_once():
        now = budget(seen.t, seen.pulls)
        seen.refute(owner, "it falls as t grows", _exceeds(now, budget(seen.later, seen.pulls)))
        seen.refute(owner, "it rises with the pulls", _exceeds(budget(seen.t, seen.pulls + seen.more), now))


def probe_index(policy: "IndexPolicy", game: Game) -> None:
    """Raise an error if the index is seen not to be monotone, or the policy not to follow it."""
    if is_traced((policy, game)):
        return
    seen = _Situations.draw(game)
    with _at_once():
        game = _first_instance(game)
        policy = jax.tree.map(lambda x: jnp.asarray(x) if isinstance(x, float | np.ndarray) else x, policy)
        for fault, found in jax.vmap(functools.partial(_faults, policy, game))(seen).items():
            seen.refute(policy.name, fault, found)


def _faults(policy: "IndexPolicy", game: Game, situation: _Situations) -> dict[str, Array]:
    """Each way in which the claim can be false, and whether it is in one situation."""
    t, later, pulls, more, wins = map(jnp.asarray, situation)
    (low, high), key = reward_ends(policy, game), jax.random.key(0)

    def statistics(pulls: Array, wins: Array) -> Statistics:
        rewards = wins if game.rewards.binary else wins.astype(float) * high + (pulls - wins).astype(float) * low
        return policy.with_cache(Statistics.of(pulls, rewards), game)

    state = statistics(pulls, wins)
    now = policy.scores(state, t, game)
    luckier = policy.scores(statistics(pulls, jnp.minimum(wins + more, pulls)), t, game)
    after_the_worst = policy.scores(statistics(pulls + more, wins), t, game)
    others = (jnp.arange(game.arms) + t) % 2 == 0
    extra = jnp.where(others, more, 0)
    beside_others = policy.scores(statistics(pulls + extra, wins + extra), t, game)

    # A block repeats one choice and sums its rewards, without calling `select` or `update`.
    choice = policy.select(state, game, t, jax.random.fold_in(key, t))
    passed_over = now.at[choice.arms].set(-jnp.inf).max()
    arms = choice.arms[: game.pull]
    paid = jnp.full(game.pull, jnp.where(t % 2 == 0, low, high), float)
    by_rounds = state
    for number in range(2):
        by_rounds = policy.update(by_rounds, game, t + number, Feedback(arms, paid), key)
    by_block = policy.absorb(state, game, arms, 2, 2 * paid)
    parted = ~jnp.isclose(by_rounds.total, by_block.total, 1e-12) | (by_rounds.counts != by_block.counts)

    falls = _exceeds(now, policy.scores(state, later, game)) & policy.monotone_from(t, game)
    moved = _exceeds(now, beside_others) | _exceeds(beside_others, now)
    return {
        "an arm's index depends on other arms": moved & ~others,
        "its index falls as t grows": falls,
        "its index falls as the rewards grow": _exceeds(now, luckier),
        "its index rises with a reward at the bottom of the range": _exceeds(after_the_worst, now),
        "it does not choose the largest indices": _exceeds(passed_over, now[choice.arms].min()),
        "its update does not just count and sum the rewards": parted,
    }
