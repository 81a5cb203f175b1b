"""Expected regret as a function that JAX can differentiate."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxbandits.actions import Allowed
from jaxbandits.backends.choice import BackendName
from jaxbandits.engines.identity import fingerprint
from jaxbandits.environments import Environment
from jaxbandits.numerics.keys import Stream
from jaxbandits.policies import Policy
from jaxbandits.pytrees import Packed, named_numbers, stack
from jaxbandits.records.watch import Record
from jaxbandits.tuning.estimators import Estimation, Estimator
from jaxbandits.tuning.objectives import Objective, ObjectiveName
from jaxbandits.tuning.parameters import Parameters


def expected_regret(
    policy: Policy,
    environment: Environment,
    key: Array,
    *,
    horizon: int,
    runs: int,
    choose: int = 1,
    pull: int | None = None,
    actions: Allowed = None,
    estimator: Estimator = "auto",
    width: float | None = None,
    objective: ObjectiveName = "mean",
    tail: float = 0.05,
    risk_aversion: float = 0.1,
    record: str | Record | None = None,
    backend: BackendName = "auto",
) -> Array:
    """The policy's mean regret at the horizon, whose `jax.grad` estimates that of its expectation.

    For a constant x of size s, "pairs" gives (R(x + h) - R(x - h)) / 2h with h = width * s, on
    shared rewards, and one-sidedly at the edge of x's domain. Only the constants that are being
    differentiated are perturbed.

    Args:
        policy: The policy, whose constants may be traced.
        environment: One instance, or a batch of them.
        key: A `jax.random` key, which fixes the runs.
        runs: The runs on each instance.
        estimator: "pairs" takes 2p + 1 simulations for p constants. "directions" takes 3, along
            Gaussian directions. "score" takes 1, and is unbiased, for policies that state their
            probabilities. "auto" is "pairs" for up to 8 constants, and "directions" for more.
        width: By default 0.07 for pairs, and a standard deviation of 0.15 for directions.
        objective: "mean"; "worst", the largest mean of an instance; "cvar", the mean of the
            worst runs, of which `tail` is the share; or "mean-cvar", which is
            (1 - risk_aversion) * mean + risk_aversion * cvar.
        tail, risk_aversion: The constants of those objectives, each from 0 to 1.
        record: What takes the regret's place: a kind of regret, "simple_regret", or a function of a
            run that gives one number. "reward" stands for minus the reward, so that less is better.
        horizon, choose, pull, actions, backend: As in `simulate`.

    Returns:
        The objective, as one number.

    >>> import jaxbandits as jb
    >>> def regret(scale):
    ...     arms = jb.Bernoulli([0.7, 0.5])
    ...     return expected_regret(jb.UCB1(scale), arms, jax.random.key(0), horizon=1000, runs=64)
    >>> bool(jax.grad(regret)(2.0) > 0)
    True

    Reference: Glasserman and Yao (1992) on common random numbers; Williams (1992) on the score.
    """
    goal = Objective(objective, tail, risk_aversion, record)
    plan = goal.plan(environment, horizon, runs, choose, pull, actions)
    prepared = plan.prepare(policy)
    estimation = Estimation(goal, estimator, width, backend, fingerprint(plan, prepared, "scan"))

    @jax.custom_jvp
    def value(constants: Packed, world: Packed, stream: Stream) -> Array:
        played = dataclasses.replace(plan, environment=world.unpack())
        return estimation.objective.losses(estimation.play(played, stack([constants]), stream).cost[0]).mean()

    def value_and_slope(
        primals: tuple[Packed, Packed, Stream], tangents: tuple[Packed, Packed, Any]
    ) -> tuple[Array, Array]:
        constants, world, stream = primals
        if not all(isinstance(tangent, SymbolicZero) for tangent in tangents[1].numbers):
            raise TypeError("expected_regret has no derivative in the environment; wrap that in jax.lax.stop_gradient.")
        named = zip(named_numbers(constants.unpack()), tangents[0].numbers, strict=True)
        moving = {name: tangent for name, tangent in named if not isinstance(tangent, SymbolicZero)}
        parameters = Parameters.of(constants, list(moving), plan.game)
        played = dataclasses.replace(plan, environment=world.unpack())
        estimate = estimation.estimate(played, parameters, jnp.asarray(parameters.start), stream)
        direction = jnp.concatenate([jnp.ravel(tangent) for tangent in moving.values()])
        return estimate.objective, jnp.vdot(estimate.gradient, direction)

    value.defjvp(value_and_slope, symbolic_zeros=True)
    return value(prepared, Packed.of(environment), Stream.of(key))
