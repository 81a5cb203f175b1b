"""The pure entry point."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.actions import Allowed
from jaxbandits.backends.choice import BackendName, check_backend
from jaxbandits.checks import Numbers
from jaxbandits.engines.driver import Driver, Engine
from jaxbandits.engines.identity import fingerprint
from jaxbandits.engines.lanes import Lanes, Snapshot
from jaxbandits.engines.plan import Plan
from jaxbandits.engines.whole import Whole
from jaxbandits.environments import Environment
from jaxbandits.numerics.keys import Stream
from jaxbandits.policies import Policy
from jaxbandits.pytrees import stack
from jaxbandits.records.watch import Records, Stop


class Trajectories(NamedTuple):
    """Each run's results at the recorded times.

    Every array but `times` starts with an axis of instances if the environment has one.

    Attributes:
        times: The recorded rounds.
        regret: The regret so far, in shape [runs, times].
        pulls: How often each arm has been pulled, in shape [runs, times, arms].
        chosen: How often each arm has been chosen, in the same shape.
        advantages: Against an adversary, what each arm would have paid so far, less the mean pay of the pulled arms.
            Changing arms have this for their means. Otherwise it is None.
        dynamic_regret: For changing means, the regret against each round's best arms. Otherwise it is None.
        records: What `record` asked for, by name.
        stopped: Whether each run has stopped, or None without a stopping rule.
        stopping_time: The round in which each run stopped, or else the last recorded one; None without a rule.
    """

    times: Array
    regret: Array
    pulls: Array
    chosen: Array
    advantages: Array | None
    dynamic_regret: Array | None
    records: dict[str, Array]
    stopped: Array | None
    stopping_time: Array | None


def rollout(
    policy: Policy,
    environment: Environment,
    key: Array,
    *,
    horizon: int,
    runs: int = 1,
    choose: int = 1,
    pull: int | None = None,
    times: Numbers = None,
    engine: Engine = "scan",
    backend: BackendName = "auto",
    record: Records = None,
    stop: Stop = None,
    actions: Allowed = None,
) -> Trajectories:
    """Play a policy, as a pure function to `jit`, `vmap`, shard or export.

    The keyword arguments are static. The derivative is 0; see `expected_regret` for a useful one.

    Args:
        policy: One policy, whose constants may be traced.
        environment: One instance or several, such as `Bernoulli([0.5, 0.4])`.
        key: A JAX random key. With `jax.random.key(seed)` the runs are those of `simulate`.
        horizon, runs, choose, pull, backend, record, stop, actions: As in `simulate`.
        times: The rounds to record; by default about 100, log-spaced up to the horizon.
        engine: "scan", which plays every round, or "leap", which plays many at once where the choice cannot change.

    Returns:
        `Trajectories` with each run's regret and counts at the recorded rounds.

    >>> import jaxbandits as jb
    >>> arms = jb.Bernoulli([0.5, 0.4])
    >>> def final_regret(c):
    ...     return rollout(jb.KLCUCB(c=c), arms, jax.random.key(0), horizon=1000, runs=8).regret[:, -1]
    >>> jax.jit(jax.vmap(final_regret))(np.array([0.0, 1.0, 3.0])).shape
    (3, 8)
    """
    check_backend(backend)
    plan = Plan.of(environment, horizon, runs, choose, pull, times, record, stop, actions)
    prepared = plan.prepare(policy)
    engine = plan.engine_for(prepared, engine)
    plan.require_precision(engine)
    instance, run = np.divmod(np.arange(plan.instances * plan.runs), plan.runs)
    lanes = plan.lanes(stack([prepared]), Stream.of(key), np.zeros_like(run), instance, run)
    shape = (plan.runs,) if environment.instances is None else (plan.instances, plan.runs)
    whole = Whole(_outcome, engine, backend, policy.working_size(plan.game), fingerprint(plan, prepared, engine))
    return _trajectories(lanes.times, *whole(lax.stop_gradient(lanes)), shape)


def _outcome(driver: Driver, lanes: Lanes) -> tuple[dict[str, Array], Snapshot]:
    state = driver.play(lanes)
    return driver.measure(lanes, state), state.records


@functools.partial(jax.jit, static_argnums=3)
def _trajectories(times: Array, regrets: dict[str, Array], records: Snapshot, shape: tuple[int, ...]) -> Trajectories:
    pulls, chosen, tally, values, stopped_at, _ = records
    stopped = None if stopped_at is None else stopped_at[-1] > 0
    results = (
        regrets["regret"],
        pulls,
        pulls if chosen is None else chosen,
        tally and tally.advantages,
        regrets.get("dynamic_regret"),
        values or {},
        stopped,
        None if stopped_at is None else jnp.where(stopped_at[-1] > 0, stopped_at[-1], times[-1]),
    )
    return Trajectories(times, *jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0).reshape(*shape, *x.shape[:-1]), results))
