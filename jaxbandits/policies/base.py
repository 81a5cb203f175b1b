"""What the engines ask of a policy."""

import abc
import copy
import dataclasses
import functools
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import NeedsFloat64, Numbers, is_traced
from jaxbandits.declarations import declares
from jaxbandits.game import Choice, Feedback, Game, Setting
from jaxbandits.numerics.floats import is_double
from jaxbandits.policies.constants import Constant as Constant
from jaxbandits.policies.constants import Constants
from jaxbandits.policies.constants import constant as constant

Units = Literal["unit", "raw", "shifted"]

Explanation = tuple[Array | None, Array | None]
"""Each arm's score, and its probability of being chosen, where the policy has them."""


_MISFITS: dict[Setting, str] = {
    "cascade": "would misread a cascade, in which the clicks decide what is seen; use KLCUCB(), UCB1() or Thompson()",
    "positions": (
        "would take an unexamined position for a failure; use PBMUCB(), PBMPIE() or PBMThompson(). "
        'A policy of your own that allows for this sets `settings = {"positions"}`'
    ),
    "sleeping": "cannot keep to the available arms; use an index policy such as KLCUCB(), or Thompson()",
    "listed": "cannot keep to the sets of actions=; use ESCB(), an index policy such as KLCUCB(), or Thompson()",
    "maximiser": "needs more than a maximising function; list the sets in actions=, or use KLCUCB() or Thompson()",
}
EVERY_SETTING = frozenset(_MISFITS)


class Policy(Constants):
    """An immutable pytree of constants with `init`, `select` and `update`, written for one run.

    `t` is the number of rounds already played, as an integer. `units` says how rewards arrive:
    "unit" rescales them from their range to [0, 1], and refuses unbounded ones; "raw" leaves
    them alone; "shifted" subtracts `game.rewards.origin`, which is more precise for a policy that
    a shift does not affect.

    A policy may hold others in its fields. Their defaults are then filled in, they are checked
    against the game, and rewards arrive in their units.

    >>> import jax.numpy as jnp
    >>> class RoundRobin(Policy):
    ...     def select(self, state, game, t, key):
    ...         return Choice((t + jnp.arange(game.choose)) % game.arms)
    """

    units: ClassVar[Units] = "unit"

    scores_in_reward_units: ClassVar[bool] = True
    """Whether `explain`'s scores are comparable with a mean reward, in the policy's `units`."""

    settings: ClassVar[frozenset[Setting]] = frozenset({"cascade", "sleeping", "listed", "maximiser"})
    """The departures from the plain game that the policy plays rightly. Others are refused."""

    leaps: ClassVar[bool] = False
    """Whether this is a `Leaper` whose blocks play as its rounds do. It is not inherited."""

    leaps_from: ClassVar[int] = 10**6
    """The horizon from which `engine="auto"` leaps."""

    @property
    def clairvoyant(self) -> bool:
        """Whether this is an oracle or holds one. Only then does it get `game.standings`."""
        return any(inner.clairvoyant for inner in get_inner_policies(self))

    def resolve(self, game: Game) -> Self:
        """Fill in the defaults that depend on the game. This may run on traced values.

        Args:
            game: The rules of the game.

        Returns:
            A copy with those defaults; by default, with those of the policies that it holds.
        """
        if not get_inner_policies(self):
            return self
        resolved = copy.copy(self)
        vars(resolved).update(
            jax.tree.map(lambda x: x.resolve(game) if _is_policy(x) else x, vars(self), is_leaf=_is_policy)
        )
        return resolved

    def init(self, game: Game, key: Array) -> Any:
        """Make the state before the first round.

        Args:
            game: The rules of the game.
            key: A random key.

        Returns:
            Any pytree of arrays; by default None.
        """
        return None

    @abc.abstractmethod
    def select(self, state: Any, game: Game, t: Array, key: Array) -> Choice:
        """Choose this round's arms.

        Args:
            state: The policy's state.
            game: The rules of the game.
            t: The number of rounds already played, as an integer.
            key: A fresh random key.

        Returns:
            A `Choice` of `game.choose` distinct arms.
        """

    def update(self, state: Any, game: Game, t: Array, feedback: Feedback, key: Array) -> Any:
        """Learn from this round's feedback.

        Args:
            state, game, t, key: As in `select`.
            feedback: The pulled arms, and their rewards in the policy's `units`.

        Returns:
            The next state, with the same structure, shapes and types.
        """
        return state

    def explain(self, state: Any, game: Game, t: Array, key: Array) -> Explanation:
        """The scores and probabilities behind `select`'s choice for the same arguments.

        A score is the bound or the draw itself, and +inf for an arm that awaits an observation.

        Args:
            state, game, t, key: As in `select`.

        Returns:
            Each arm's score and each arm's chance of being chosen, with None for either that the policy lacks.
        """
        return None, None

    def recommend(self, state: Any, game: Game) -> Array | None:
        """Say which arms the policy holds to be best.

        Args:
            state, game: As in `select`.

        Returns:
            `game.choose` arms, or None to recommend those with the best sample means.
        """
        return None

    def update_if(self, arrived: Array | bool, state: Any, game: Game, t: Array, feedback: Feedback, key: Array) -> Any:
        """Call `update` only if there is feedback, which a delay can hold back.

        Args:
            arrived: Whether `feedback` is real.
            state, game, t, feedback, key: As in `update`.

        Returns:
            The updated state if the feedback has arrived, and otherwise the same state.
        """
        updated = self.update(state, game, t, feedback, key)
        return either(arrived, updated, state)

    def without_history(self, state: Any) -> Any:
        """Drop any long record of past rounds that `select` does not read, so that the state is cheap to copy.

        Args:
            state: The policy's state.

        Returns:
            The state without that record; by default the whole state.
        """
        return state

    def reward_units(self, game: Game) -> Units:
        """How rewards reach the policy. Override this if `units` depends on the game.

        Args:
            game: The rules of the game.

        Returns:
            "unit", "raw" or "shifted"; by default `units`, or if that is not set, those of the policies that it holds.
        """
        learners = _get_inner_learners(self)
        return learners[0].reward_units(game) if learners and not _is_overridden(self, "units") else self.units

    def shortest_horizon(self, game: Game) -> Numbers:
        """The shortest horizon that the policy accepts.

        Args:
            game: The rules of the game.

        Returns:
            A number of rounds; by default the greatest for the policies that it holds, or 1.
        """
        horizons = [inner.shortest_horizon(game) for inner in get_inner_policies(self)]
        return functools.reduce(jnp.maximum if is_traced(horizons) else max, horizons, 1)

    def pull_counts(self, state: Any) -> Array | None:
        """Read the pulls from a state that counts them exactly, which spares the engine its own count.

        Args:
            state: The policy's state.

        Returns:
            Each arm's number of pulls, or None if the state does not have it.
        """
        return None

    def working_size(self, game: Game) -> int:
        """Estimate the work of a round, which sets how many runs are batched, and whether a GPU gives each a warp.

        Args:
            game: The rules of the game.

        Returns:
            About how many numbers a round works on.
        """
        sets = game.actions and game.actions.sets
        inner_sizes = [inner.working_size(game) for inner in get_inner_policies(self)]
        return sum(inner_sizes) or game.arms + len(sets or ()) * game.choose

    def stored_size(self, game: Game) -> int:
        """Estimate the memory that the state needs beyond `working_size`.

        Args:
            game: The rules of the game.

        Returns:
            About how many further numbers the state holds.
        """
        return sum(inner.stored_size(game) for inner in get_inner_policies(self))

    def leap_obstacle(self, game: Game) -> str | None:
        """Say whether the leap engine can play this policy.

        Args:
            game: The rules of the game.

        Returns:
            The reason why it cannot, or None if it can.
        """
        if declares(self, "leaps"):
            return None
        if self.leaps:
            return f"{self.name} may play otherwise than its parent, and does not itself declare `leaps = True`"
        return f"{self.name} has no index that can be bounded over many rounds"

    def check(self, game: Game) -> None:
        """Raise an error if the policy cannot play this game. This runs before compiling.

        Args:
            game: The rules of the game.
        """
        for inner in get_inner_policies(self):
            inner.check(game)
        if not _is_overridden(self, "reward_units"):
            _require_same_units(self, game)
        # The policies that it holds have accepted the game's settings.
        if _is_overridden(self, "settings") or not _get_inner_learners(self):
            for setting in sorted(game.settings - self.settings):
                raise ValueError(f"{self.name} {_MISFITS[setting]}.")
        if self.reward_units(game) == "unit" and not game.rewards.bounded:
            raise ValueError(
                f"{self.name} needs rewards in a bounded range, but these range over "
                f"({game.rewards.low}, {game.rewards.high}). Use KLCUCB() or Thompson(), which follow the "
                'environment\'s family; in a policy of your own, set units = "raw".'
            )
        if self.reward_units(game) == "raw" and not is_double() and game.rewards.relative_offset > 1e5:
            origin = np.max(np.abs(game.rewards.shifted(0)))
            raise NeedsFloat64(f"{self.name} cannot tell apart raw rewards near {origin:g}")
        resolved = self.resolve(game)
        for field in dataclasses.fields(self):
            value, name = getattr(resolved, field.name), f"{self.name}'s {field.name}"
            if "domain" in field.metadata and value is not None:
                if field.metadata["per_arm"] and np.shape(value) not in ((), (game.arms,)):
                    raise ValueError(
                        f"{name} has {len(value)} entries; give one number, or one for each of {game.arms} arms."
                    )
                self.domain(field.name, game).require(name, value)
        shortest = self.shortest_horizon(game)
        if not is_traced(shortest) and game.horizon < shortest:
            raise ValueError(
                f"horizon is {int(game.horizon):,}, too short for {self.name} on {game.arms} arms; "
                f"the shortest that works is {int(shortest):,}."
            )


def _is_policy(value: Any) -> bool:
    return isinstance(value, Policy)


def get_inner_policies(policy: Policy) -> list[Policy]:
    """The policies in its fields, including those inside lists, dicts and modules."""
    return list(filter(_is_policy, jax.tree.leaves(vars(policy), is_leaf=_is_policy)))


def _get_inner_learners(policy: Policy) -> list[Policy]:
    """The inner policies that read rewards."""
    return [inner for inner in get_inner_policies(policy) if _is_overridden(inner, "update")]


def _is_overridden(policy: Policy, name: str) -> bool:
    return next(base for base in type(policy).__mro__ if name in vars(base)) is not Policy


def _require_same_units(policy: Policy, game: Game) -> None:
    """Refuse to give an inner policy rewards in other units than its own, where those differ in this game."""
    rewards, given_units = game.rewards, policy.reward_units(game)
    for inner in _get_inner_learners(policy):
        units = {given_units, inner.reward_units(game)}
        ends = rewards.low, rewards.high, 0 if rewards.origin is None else rewards.origin
        is_rescaled = not rewards.binary and (is_traced(ends) or np.any(ends[0] != 0) or np.any(ends[1] != 1))
        is_shifted = is_traced(ends[2]) or np.any(ends[2] != 0)
        if len(units) > 1 and (is_shifted or ("unit" in units and is_rescaled)):
            raise ValueError(
                f'{policy.name} gets rewards in "{given_units}" units, but the {inner.name} that it holds reads '
                f'"{inner.reward_units(game)}" units. Hold policies with the same units and leave `units` unset, or '
                "define `reward_units` and convert the rewards in `update`."
            )


def either[Tree](condition: Array | bool, first: Tree, second: Tree) -> Tree:
    """`first` if the condition holds, and otherwise `second`."""
    if condition is True:
        return first
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), first, second)


def require_single_play(policy: Policy, game: Game) -> None:
    if game.choose > 1:
        raise ValueError(
            f"{policy.name} plays one arm a round, but choose is {game.choose}; use EXP3M(), MOSS() or KLCUCB()."
        )
