"""Estimate an objective's gradient from simulations of the real policy."""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from jaxbandits.backends.choice import BackendName, check_backend
from jaxbandits.checks import require
from jaxbandits.engines.driver import Driver
from jaxbandits.engines.lanes import Lanes
from jaxbandits.engines.plan import Plan
from jaxbandits.engines.whole import Outcome, Whole
from jaxbandits.game import Choice, Feedback, Game
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import take
from jaxbandits.policies.wrappers import Wrapper
from jaxbandits.pytrees import Packed
from jaxbandits.tuning.objectives import Objective
from jaxbandits.tuning.parameters import Parameters

Estimator = Literal["auto", "pairs", "directions", "score"]

MOST_FOR_PAIRS = 8
# Wider pairs smooth each constant differently, which drives an optimiser the wrong way along a valley.
_WIDTHS = {"pairs": 0.07, "directions": 0.15}


class _Likelihood(Wrapper):
    """Adds up the log-probability of the arms that the policy draws."""

    def init(self, game: Game, key: Array) -> tuple[Any, Array]:
        return self.policy.init(game, key), jnp.zeros(())

    def select(self, state: tuple[Any, Array], game: Game, t: Array, key: Array) -> Choice:
        choice = self.policy.select(state[0], game, t, key)
        if choice.probabilities is None or game.choose > 1:
            raise ValueError(
                f"The score estimator needs one arm drawn from stated probabilities, "
                f'unlike {self.policy.name}; use "pairs".'
            )
        shape = jnp.shape(choice.probabilities)
        if shape not in ((1,), (game.arms,)):
            raise ValueError(
                f"{self.policy.name} states probabilities of shape {shape}; "
                f"give one for the chosen arm, or one for each of {game.arms} arms."
            )
        chance = choice.probabilities if shape == (1,) else take(choice.probabilities, choice.arms)
        inner = state[0] if choice.state is None else choice.state
        return choice._replace(state=(inner, state[1] + jnp.log(chance[0])))

    def update(
        self, state: tuple[Any, Array], game: Game, t: Array, feedback: Feedback, key: Array
    ) -> tuple[Any, Array]:
        return self.policy.update(state[0], game, t, feedback, key), state[1]


class Played(NamedTuple):
    """Each run's cost, which the objective is of, and the number against which a change in it is large or small."""

    cost: Any
    scale: Any


class Estimate(NamedTuple):
    """What one batch of runs says at one vector of constants."""

    objective: Array
    gradient: Array
    scale: Array
    """The size against which the objective's changes are measured."""
    harm: Array
    """How much the perturbations raised the mean cost, which grows with the curvature."""


def _play(record: str | None, driver: Driver, lanes: Lanes) -> tuple[Played, Any]:
    state = driver.play(lanes)
    final = {name: values[-1] for name, values in driver.measure(lanes, state).items()}
    regret = final[lanes.environment.unpack().regret_kinds[-1]]
    value = regret if record is None else final[record].astype(float)
    if value.shape != regret.shape:
        raise ValueError(f"record has shape {value.shape[:-1]} for a run; give one that is a single number.")
    # A policy's faults show in its regret alone.
    value = jnp.where(jnp.isnan(regret), jnp.nan, value)
    # Most of the reward is beyond a policy's reach, and the regret is the part that is not.
    played = Played(-value, jnp.abs(regret)) if record == "reward" else Played(value, jnp.abs(value))
    return played, state.runs.policy


@functools.cache
def _player(record: str | None) -> Outcome:
    return lambda driver, lanes: _play(record, driver, lanes)[0]


@functools.cache
def _scorer(record: str | None, places: tuple[int, ...]) -> Outcome:
    """Gives each run's cost, and its log-probability's derivatives in the numbers at these places."""

    def score(driver: Driver, lanes: Lanes) -> tuple[Played, Array]:
        shapes = [lanes.policy.numbers[place].shape[:-1] for place in places]

        def shifted(shifts: list[Array]) -> tuple[Array, Played]:
            numbers = list(lanes.policy.numbers)
            for place, shift in zip(places, shifts, strict=True):
                numbers[place] = numbers[place] + shift[..., None]
            policy = Packed.of(_Likelihood(dataclasses.replace(lanes.policy, numbers=numbers).unpack()))
            played, (_, likelihood) = _play(record, driver, dataclasses.replace(lanes, policy=policy))
            return likelihood, played

        # Forward mode carries the derivatives along, so memory does not grow with the horizon.
        slopes, played = jax.jacfwd(shifted, has_aux=True)([jnp.zeros(shape) for shape in shapes])
        return played, jnp.concatenate([slope.reshape(len(played.cost), -1) for slope in slopes], 1).T

    return score


@dataclasses.dataclass(frozen=True)
class Estimation:
    """How to estimate, inside the caller's program. `code` stands for what the user wrote, as in `Whole`."""

    objective: Objective
    estimator: Estimator
    width: float | None
    backend: BackendName
    code: str = ""

    def __post_init__(self) -> None:
        check_backend(self.backend)
        if self.estimator not in get_args(Estimator):
            raise ValueError(f'estimator is {self.estimator!r:.80}; give "auto", "pairs", "directions" or "score".')
        if self.estimator == "score" and self.backend == "cuda":
            raise ValueError('backend is "cuda", whose kernel has no derivative for the score; use estimator="pairs".')
        valid = self.width is None or 0 < self.width < 1
        require("width", self.width, valid, "give a share of each constant's size, between 0 and 1")

    @property
    def requested_backend(self) -> BackendName:
        # The score differentiates the time loop, which XLA's own loop allows and a kernel does not.
        return "xla" if self.estimator == "score" and self.backend == "auto" else self.backend

    def method(self, count: int) -> Estimator:
        if self.estimator != "auto":
            return self.estimator
        return "pairs" if count <= MOST_FOR_PAIRS else "directions"

    def simulations(self, count: int) -> int:
        """How many times each run is played for a value and gradient of so many constants."""
        return {"pairs": 2 * count + 1, "directions": 3, "score": 1}[self.method(count)]

    def _run(
        self, outcome: Outcome, plan: Plan, policies: Packed, stream: Stream, variants: int, each_run: bool = False
    ) -> Any:
        """Results of shape [..., variants, instances, runs], for a policy a variant or a policy a lane."""
        shape = variants, plan.instances, plan.runs
        variant, instance, run = (x.ravel() for x in np.indices(shape))
        lanes = plan.lanes(policies, stream, np.arange(len(run)) if each_run else variant, instance, run)
        size = jax.tree.map(lambda x: x[0], policies).unpack().working_size(plan.game)
        results = Whole(outcome, "scan", self.requested_backend, size, self.code)(lax.stop_gradient(lanes))
        return jax.tree.map(lambda x: x.reshape(*x.shape[:-1], *shape), results)

    def play(self, plan: Plan, policies: Packed, stream: Stream, variants: int = 1) -> Played:
        """The runs of a stack of policies, in shape [variants, instances, runs]."""
        return self._run(_player(self.objective.record_name), plan, policies, stream, variants)

    def estimate(self, plan: Plan, parameters: Parameters, vector: Array, stream: Stream, radius: Any = 1) -> Estimate:
        """The objective and its gradient at the vector. `radius` multiplies the default width."""
        method = self.method(len(vector))
        if method == "score":
            played, gradient = self._by_score(plan, parameters, vector, stream)
        else:
            widths = (self.width or radius * _WIDTHS[method]) * parameters.size(vector)
            differences = self._by_pairs if method == "pairs" else self._by_directions
            played, gradient = differences(plan, parameters, vector, stream, widths)
        centre = played.cost[0]
        harm = jnp.nanmean(played.cost[1:] - centre[None]) if len(played.cost) > 1 else jnp.zeros(())
        return Estimate(self.objective.losses(centre).mean(), gradient, played.scale[0].mean(), harm)

    def _by_score(self, plan: Plan, parameters: Parameters, vector: Array, stream: Stream) -> tuple[Played, Array]:
        scorer = _scorer(self.objective.record_name, parameters.places)
        played, scores = self._run(scorer, plan, parameters.with_vectors(vector[None]), stream, 1)
        losses = self.objective.losses(played.cost[0])
        if plan.runs > 1:
            # The other runs of the instance are the baseline, which keeps the estimate unbiased.
            losses = (losses - losses.mean(1, keepdims=True)) * (plan.runs / (plan.runs - 1))
        return played, (losses[None] * scores[:, 0]).mean((1, 2))

    def _by_pairs(
        self, plan: Plan, parameters: Parameters, vector: Array, stream: Stream, widths: Array
    ) -> tuple[Played, Array]:
        count = len(vector)
        vectors = parameters.clip(vector[None] + jnp.vstack([jnp.zeros(count), jnp.diag(widths), -jnp.diag(widths)]))
        played = self.play(plan, parameters.with_vectors(vectors), stream, len(vectors))
        losses = self.objective.fit(played.cost[0])(played.cost)
        changes = (losses[1:] - losses[:1]).mean((1, 2)).reshape(2, count)
        steps = jnp.diagonal((vectors[1:] - vector[None]).reshape(2, count, count), axis1=1, axis2=2)
        # A side that the policy cannot play lies past an undeclared edge, so the other side stands alone.
        playable = ~jnp.isnan(changes)
        (above, below), (up, down) = jnp.where(playable, changes, 0), jnp.where(playable, steps, 0)
        return played, (above - below) / (up - down)

    def _by_directions(
        self, plan: Plan, parameters: Parameters, vector: Array, stream: Stream, widths: Array
    ) -> tuple[Played, Array]:
        # Each run gets a direction of its own.
        normals = jax.random.normal(stream.branch(7 << 28).key, (plan.instances * plan.runs, len(vector)))
        vectors = parameters.clip(vector[None] + jnp.concatenate([0 * normals, normals, -normals]) * widths[None])
        played = self._run(
            _player(self.objective.record_name), plan, parameters.with_vectors(vectors), stream, 3, each_run=True
        )
        _, above, below = self.objective.fit(played.cost[0])(played.cost)
        # By Stein's lemma, clipping shrinks a slope by the chance of being clipped.
        low, high = parameters.domain.low, parameters.domain.high
        inside = ndtr((high - vector) / widths) - ndtr((low - vector) / widths)
        return played, ((above - below).reshape(-1, 1) * normals).mean(0) / (2 * widths * inside)
