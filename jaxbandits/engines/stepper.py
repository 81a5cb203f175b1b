"""Play one run by hand, with numbers in place of traced values."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.actions import Allowed
from jaxbandits.backends.choice import REFERENCE
from jaxbandits.checks import whole
from jaxbandits.engines.lanes import draw_randomness, each_lane
from jaxbandits.engines.plan import Plan
from jaxbandits.engines.round import begin_run, play_round, view
from jaxbandits.environments import Environment
from jaxbandits.numerics.keys import Stream
from jaxbandits.policies import Policy
from jaxbandits.pytrees import stack
from jaxbandits.records.run import Round, Run
from jaxbandits.records.watch import Watch


class Stepper:
    """Play one run a round at a time, eagerly, so that `print` and a debugger inside a policy show numbers.

    It is the run that `simulate` plays on a CPU with the same arguments.

    Args:
        policy: The policy to watch.
        environment, horizon, choose, pull, seed, actions: As in `simulate`.
        instance, run: Which of `simulate`'s runs to play.

    >>> import jaxbandits as jb
    >>> stepper = Stepper(jb.UCB1(), jb.Bernoulli([1, 0]), horizon=100)
    >>> [stepper.step().rewards.tolist() for _ in range(3)]
    [[1.0], [0.0], [1.0]]
    >>> stepper.run.statistics.pulls.tolist()
    [2.0, 1.0]
    """

    def __init__(
        self,
        policy: Policy,
        environment: Environment,
        *,
        horizon: int,
        choose: int = 1,
        pull: int | None = None,
        seed: int = 0,
        actions: Allowed = None,
        instance: int = 0,
        run: int = 0,
    ) -> None:
        plan = Plan.of(environment, horizon, 1, choose, pull, [horizon], actions=actions)
        plan.require_precision("scan")
        plan = dataclasses.replace(plan, watch=Watch((), (), None, rounds=True))
        stream = Stream.of(jax.random.key(whole("seed", seed, 0, 2**32 - 1)))
        positions = 0, whole("instance", instance, 0, plan.instances - 1), whole("run", run, 0, 10**9)
        lanes = plan.lanes(stack([plan.prepare(policy)]), stream, *np.array(positions)[:, None])
        with REFERENCE.rules.in_use():
            randomness = jax.jit(draw_randomness)(lanes)
        own, self._randomness = jax.tree.map(lambda x: x[..., 0], (lanes.own, randomness))
        self._lanes = jax.tree.map(jnp.asarray, lanes.with_own(own))
        self._horizon, self._t = plan.horizon, 0
        self._state = self._eagerly(begin_run)

    def _eagerly(self, function: Callable[..., Any], *args: Any) -> Any:
        with REFERENCE.rules.in_use():
            return each_lane(function, self._lanes, self._randomness, *args)

    @property
    def run(self) -> Run:
        """The run so far: its `t`, `statistics`, the policy's `state`, and the true `means`."""
        return self._eagerly(lambda lane: view(lane, self._state, jnp.asarray(self._t, int), with_truth=True))

    def step(self) -> Round:
        """Play the next round.

        Returns:
            The `Round`, with its `arms`, `rewards`, `scores` and `probabilities`.
        """
        if self._t == self._horizon:
            raise ValueError(f"All {self._horizon:,} rounds have been played; make a Stepper with a longer horizon.")
        self._state = self._eagerly(play_round, self._state, jnp.asarray(self._t, int))
        self._t += 1
        return self._state.last
