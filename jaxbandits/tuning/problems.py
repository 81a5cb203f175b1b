"""What a policy is tuned on: environments and horizons, played in independent batches of one shape.

More runs means more batches, so that one compiled program serves however noisy a gradient is.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbandits.actions import Allowed
from jaxbandits.backends.choice import Backend, local_devices
from jaxbandits.engines.driver import choose_driver
from jaxbandits.engines.identity import fingerprint
from jaxbandits.engines.plan import Plan
from jaxbandits.environments import Environment, draw_instances
from jaxbandits.environments.instance_axes import select_instances
from jaxbandits.numerics.keys import Stream
from jaxbandits.policies import Policy
from jaxbandits.pytrees import stack
from jaxbandits.tuning.estimators import Estimate, Estimation, Played
from jaxbandits.tuning.parameters import Parameters

Prior = Callable[[Array], Any]

# A prior's draws are traced while tuning, so this many are checked beforehand.
_CHECKED_DRAWS = 4096
_FREE_NUMBERS = 32


@dataclasses.dataclass(frozen=True)
class Problem:
    """One environment or prior at one horizon. A batch has about `runs` runs."""

    prior: Prior | None
    plan: Plan
    parameters: Parameters
    estimation: Estimation
    runs: int = 2

    @classmethod
    def of(
        cls,
        policy: Policy,
        source: Environment | Prior,
        game: tuple[int, int, int | None, Allowed],
        params: Sequence[str] | None,
        estimation: Estimation,
    ) -> "Problem":
        """`game` is the horizon, how many arms to choose and to pull, and the sets allowed."""
        prior = source if callable(source) and not isinstance(source, Environment) else None
        if prior and estimation.objective.name == "worst":
            raise ValueError('objective is "worst", which needs a fixed batch of instances; with a prior, use "cvar".')
        environment: Any = draw_instances(prior, _CHECKED_DRAWS) if prior else source
        horizon, choose, pull, actions = game
        plan = estimation.objective.plan(environment, horizon, 1, choose, pull, actions)
        prepared = plan.prepare(policy)
        names = prepared.unpack().default_params(plan.game) if params is None else params
        estimation = dataclasses.replace(estimation, code=fingerprint(plan, prepared, "scan"))
        return cls(prior, plan, Parameters.of(prepared, names, plan.game), estimation)

    @property
    def _fewest_runs(self) -> int:
        # The score's baseline is the instance's other runs.
        return 2 if self.estimation.estimator == "score" else 1

    @property
    def draws_instances(self) -> bool:
        """Whether each batch has instances of its own: from the prior, or out of too many to play at once."""
        too_many = self.plan.instances * self._fewest_runs > self.runs and self.plan.instances > 1
        return self.prior is not None or (too_many and self.estimation.objective.name != "worst")

    @property
    def shape(self) -> tuple[int, int]:
        """A batch's instances, and the runs on each."""
        if self.draws_instances:
            return max(self.runs // self._fewest_runs, 1), self._fewest_runs
        return self.plan.instances, max(math.ceil(self.runs / self.plan.instances), 2)

    @property
    def working_size(self) -> int:
        return self.parameters.policy.unpack().working_size(self.plan.game)

    @property
    def work(self) -> int:
        """What a run takes out of the budget. A network's round costs more with every weight."""
        numbers = sum(map(np.size, self.parameters.policy.numbers))
        return round(self.plan.horizon * self.plan.environment.arms * max(numbers / _FREE_NUMBERS, 1))

    def backend(self) -> Backend:
        """The back end that plays this on the default device."""
        zero = np.zeros(1, int)
        lanes = self.plan.lanes(stack([self.parameters.policy]), Stream.of(jax.random.key(0)), zero, zero, zero)
        requested = self.estimation.requested_backend
        return choose_driver("scan", requested, local_devices()[0], lanes, self.working_size).backend

    def batch(self, key: Array) -> tuple[Plan, Stream]:
        for_instances, for_runs = jax.random.split(key)
        (instances, runs), environment = self.shape, self.plan.environment
        if self.prior is not None:
            environment = draw_instances(self.prior, instances, for_instances)
        elif self.draws_instances:
            drawn = jax.random.randint(for_instances, (instances,), 0, self.plan.instances)
            environment = select_instances(environment, drawn)
        plan = dataclasses.replace(self.plan, environment=environment, instances=instances, runs=runs)
        return plan, Stream.of(for_runs)

    def estimate(self, key: Array, vector: Array, radius: Array) -> Estimate:
        plan, stream = self.batch(key)
        return self.estimation.estimate(plan, self.parameters, vector, stream, radius)

    def play(self, key: Array, vector: Array) -> Played:
        """A batch's runs, in shape [instances, runs]."""
        plan, stream = self.batch(key)
        played = self.estimation.play(plan, self.parameters.with_vectors(vector[None]), stream)
        return jax.tree.map(lambda x: x[0], played)


class Problems:
    """Several problems that share the constants to tune. The objective is a weighted sum of theirs."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        first = problems[0].parameters
        for other in (problem.parameters for problem in problems):
            if other.shapes != first.shapes:
                raise ValueError(
                    f"{list(first.names)} have the shapes {first.shapes} on one environment and {other.shapes} on "
                    "another; tune constants that do not depend on the arms."
                )
            first = first.within(other.domain.low, other.domain.high)
        self.parameters, self.estimation = first, problems[0].estimation
        self.each = [dataclasses.replace(x, parameters=x.parameters.within(*first.domain[:2])) for x in problems]

    def within(self, low: np.ndarray, high: np.ndarray) -> "Problems":
        """These problems with further bounds on the constants."""
        return Problems([dataclasses.replace(x, parameters=x.parameters.within(low, high)) for x in self.each])

    def with_runs(self, runs: int) -> "Problems":
        """These problems with about so many runs of each in a batch."""
        return Problems([dataclasses.replace(problem, runs=runs) for problem in self.each])

    def total(self, of_a_run: Callable[[Problem], int]) -> int:
        """The sum of this number over a batch's runs."""
        return sum(math.prod(problem.shape) * of_a_run(problem) for problem in self.each)

    @property
    def simulations(self) -> int:
        return self.estimation.simulations(len(self.parameters.start))

    @functools.cached_property
    def backends(self) -> list[Backend]:
        return [problem.backend() for problem in self.each]

    def estimate(self, key: Array, vector: Array, radius: Array, weights: Array) -> Estimate:
        keys = jax.random.split(key, len(self.each))
        estimates = [problem.estimate(key, vector, radius) for problem, key in zip(self.each, keys, strict=True)]
        return jax.tree.map(lambda *parts: sum(weights[i] * part for i, part in enumerate(parts)), *estimates)

    def play(self, key: Array, vector: Array) -> list[Played]:
        keys = jax.random.split(key, len(self.each))
        return [problem.play(key, vector) for problem, key in zip(self.each, keys, strict=True)]
