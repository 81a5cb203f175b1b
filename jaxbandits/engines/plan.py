"""Check a simulation's arguments, and lay it out as lanes."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.actions import Actions, Allowed
from jaxbandits.backends.choice import local_devices
from jaxbandits.checks import Numbers, as_floats, namespace, require, whole
from jaxbandits.engines.driver import Engine
from jaxbandits.engines.identity import inspect_code
from jaxbandits.engines.lanes import Lanes
from jaxbandits.environments import Environment
from jaxbandits.environments.instance_axes import find_instance_axes, validate_instance_axes
from jaxbandits.environments.precision import sample_instances
from jaxbandits.game import Game
from jaxbandits.numerics.floats import is_double
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import in_listed_order
from jaxbandits.policies import Policy
from jaxbandits.pytrees import Packed, is_number
from jaxbandits.records.watch import Records, Stop, Watch

LONGEST_HORIZON = 10**15
MOST_RUNS = 10**9
DEFAULT_TIMES = 100


@dataclasses.dataclass(frozen=True)
class Plan:
    """A simulation's checked arguments, apart from its policies and its seed."""

    environment: Environment
    instances: int
    horizon: int
    runs: int
    choose: int
    pull: int
    times: np.ndarray
    watch: Watch | None = None
    actions: Actions | None = None

    @classmethod
    def of(
        cls,
        environment: Environment,
        horizon: int,
        runs: int,
        choose: int,
        pull: int | None,
        times: Numbers,
        record: Records = None,
        stop: Stop = None,
        actions: Allowed = None,
    ) -> "Plan":
        if not isinstance(environment, Environment):
            raise TypeError(f"environment is {environment!r:.80}; give one such as jb.Bernoulli([0.5, 0.4]).")
        horizon = whole("horizon", horizon, 1, LONGEST_HORIZON)
        choose = whole("choose", choose, 1, environment.arms, ", the number of arms")
        pull = choose if pull is None else whole("pull", pull, 1, choose, ", which is choose")
        if horizon >= 2**31 and local_devices()[0].platform == "tpu":
            raise ValueError(
                f"horizon is {horizon:,}, and a TPU lacks the 64-bit arithmetic for 2^31 rounds or more; "
                'make this call inside `with jax.default_device("cpu"):`.'
            )
        if environment.names is not None and len(environment.names) != environment.arms:
            raise ValueError(
                f"names has {len(environment.names)} entries; give one for each of {environment.arms} arms."
            )
        validate_instance_axes(environment)
        environment.check(horizon, choose)
        environment = environment.resolve(horizon)
        allowed, rewards = Actions.of(actions, environment.arms, environment.names, choose), environment.rewards
        if rewards.clicks and pull != choose:
            raise ValueError(f"pull is {pull}, but a ranked list shows all {choose} chosen arms; leave pull out.")
        if allowed is not None and rewards.sleeping:
            raise ValueError(
                "With arms that come and go, none of the sets in actions= may be available; use one or the other."
            )
        runs, watch = whole("runs", runs, 1, MOST_RUNS), Watch.of(record, stop, environment.regret_kinds)
        instances = environment.instances or 1
        return cls(environment, instances, horizon, runs, choose, pull, _times(times, horizon), watch, allowed)

    @property
    def game(self) -> Game:
        return Game(
            self.environment.arms,
            self.choose,
            self.pull,
            float(self.horizon),
            self.environment.rewards,
            actions=self.actions,
        )

    @functools.cached_property
    def _feature_magnitudes(self) -> np.ndarray | None:
        """The largest absolute value of each arm's features in a sample of rounds and instances, if it has any."""

        def show_features(instance: Environment, t: jax.Array, key: jax.Array) -> Any:
            game = dataclasses.replace(self.game, rewards=instance.rewards, priority=in_listed_order(instance.arms))
            return jnp.asarray(instance.show(instance.init(game, key), game, t, key).features, float)

        features = sample_instances(self.environment, show_features) if self.environment.rewards.dimensions else None
        return None if features is None else np.abs(features).max((0, 1))

    def engine_for(self, policy: Packed, requested: str) -> Engine:
        """The engine that will play this policy."""
        if requested not in ("auto", "scan", "leap"):
            raise ValueError(f'engine is {requested!r:.80}; give "auto", "scan" or "leap".')
        if requested == "scan" or (requested == "auto" and self.horizon < getattr(policy.unpack(), "leaps_from", 0)):
            return "scan"
        additive = self.environment.additive
        if additive is None:
            obstacle = f"{type(self.environment).__name__} decides in each round what is seen"
        else:
            obstacle = additive.leap_obstacle() or self._leap_obstacle(policy)
        if obstacle and requested == "leap":
            raise ValueError(f'The leap engine cannot play this: {obstacle}. Use engine="scan".')
        if obstacle or additive is None:
            return "scan"
        return "leap" if requested == "leap" or additive.leaping_pays(self.horizon, self.choose) else "scan"

    def _leap_obstacle(self, policy: Packed) -> str | None:
        """What stands in the way, apart from the environment."""
        if self.actions is not None:
            return "its proofs do not cover actions="
        if obstacle := policy.unpack().leap_obstacle(self.game):
            return obstacle
        if local_devices()[0].platform == "tpu":
            return "a TPU lacks the 64-bit arithmetic"
        if self.watch is not None and self.watch.stop is not None:
            return "a stopping rule looks at every round"
        if self.watch is not None and not self.game.rewards.binary:
            try:
                with jax.enable_x64(True):
                    inspect_code(self, policy, "leap")
            except ValueError as error:
                return f"a record needs more than a block's sum of rewards ({error})"
        return None

    def needs_64_bits(self, engine: Engine) -> bool:
        return engine == "leap" or self.horizon >= 2**31

    def require_precision(self, engine: Engine) -> None:
        if self.needs_64_bits(engine) and not is_double():
            raise ValueError(
                f"The {engine} engine needs 64-bit numbers for a horizon of {self.horizon:,}; make this call inside "
                "`with jax.enable_x64(True):`, or use simulate, which does so itself."
            )

    def prepare(self, policy: Policy) -> Packed:
        """The policy, checked and with its defaults filled in."""
        if not isinstance(policy, Policy):
            raise TypeError(f"policy is {policy!r:.80}; give one such as jb.KLCUCB(), with its parentheses.")
        game, features = self.game, self._feature_magnitudes
        policy.check(game if features is None else dataclasses.replace(game, features=features))
        if self.watch is not None:
            self.watch.require_precision(game)
        return Packed.of(policy.resolve(game))

    def lanes(self, policies: Packed, stream: Stream, policy: Any, instance: Any, run: Any) -> Lanes:
        """The batch whose lanes have these positions among the policies, instances and runs.

        The policies' numbers are stacked along their leading axis.
        """

        def spread(stacked: Any, positions: Any) -> Any:
            xp = namespace(stacked, positions)
            return _canonical(xp.moveaxis(xp.asarray(stacked)[positions], 0, -1))

        def copy_to_lanes(leaf: Any, has_instance_axis: bool) -> Any:
            if has_instance_axis:
                return spread(leaf, instance)
            return spread(namespace(leaf).asarray(leaf)[None], np.zeros(np.shape(instance), int))

        # A table or a function is shared. Fixed arms are copied to each lane, so that the number
        # of instances does not affect the compiled program.
        unnamed = _without_names(self.environment)
        environment, differ = Packed.of(unnamed), unnamed.copied_to_lanes
        if differ:
            marked = zip(jax.tree.leaves(unnamed), jax.tree.leaves(find_instance_axes(unnamed)), strict=True)
            axes = [has_axis for leaf, has_axis in marked if is_number(leaf)]
            environment = dataclasses.replace(environment, numbers=list(map(copy_to_lanes, environment.numbers, axes)))
        return Lanes(
            jax.tree.map(lambda x: spread(x, policy), policies),
            jax.tree.map(_canonical, environment),
            namespace(instance).asarray(instance, np.int32),
            namespace(run).asarray(run, np.int32),
            jax.tree.map(lambda word: namespace(word).broadcast_to(word, np.shape(run)), stream),
            _canonical(float(self.horizon)),
            _canonical(self.times),
            jax.tree.map(_canonical, Packed.of(self.watch)),
            jax.tree.map(_canonical, Packed.of(self.actions)),
            self.choose,
            self.pull,
            self.environment.arms,
            differ,
        )


def _canonical(x: Any) -> Any:
    xp = namespace(x)
    x = xp.asarray(x)
    return x.astype(jax.dtypes.canonicalize_dtype(float if xp.issubdtype(x.dtype, np.floating) else x.dtype))


def _without_names(environment: Environment) -> Environment:
    copy = jax.tree.map(lambda x: x, environment)
    object.__setattr__(copy, "names", None)
    return copy


def _times(times: Numbers, horizon: int) -> np.ndarray:
    if times is None:
        count = min(DEFAULT_TIMES, horizon)
        spaced = np.round(np.geomspace(1, horizon, count)).astype(np.int64)
        # Early points that round to the same round move up to the next free ones.
        return np.append(np.maximum(spaced, np.arange(1, count + 1))[:-1], horizon)
    values = np.atleast_1d(as_floats("times", times))
    if values.ndim != 1 or not values.size:
        raise ValueError(f"times has shape {values.shape}; give a list of rounds.")
    require(
        "times",
        values,
        (values >= 1) & (values <= horizon) & (values % 1 == 0),
        f"give whole rounds from 1 to {horizon:,}",
    )
    return np.unique(values.astype(np.int64))
