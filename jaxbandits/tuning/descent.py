"""The optimiser's steps, which are the same on every device."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.execution import cache
from jaxbandits.tuning import batches
from jaxbandits.tuning.estimators import Estimate
from jaxbandits.tuning.parameters import Coordinates
from jaxbandits.tuning.problems import Problems
from jaxbandits.tuning.schedule import STAGE, Setting, Step, joined

if TYPE_CHECKING:
    import optax

_FIRST_TRIAL = 2**30


class State(NamedTuple):
    """`point` is in `Coordinates`, and `scale` is the previous step's."""

    point: Any
    optimizer: Any
    scale: Any


class Descent:
    """Takes steps with an optax optimiser. `weights` are the problems', and a step has at most `most_batches`."""

    def __init__(
        self, problems: Problems, weights: Any, optimizer: "optax.GradientTransformation", key: Array, most_batches: int
    ) -> None:
        self.problems, self.weights, self.optimizer, self.key = problems, weights, optimizer, key
        self.coordinates = Coordinates(problems.parameters)
        self.width = batches.side_by_side(problems, most_batches)
        self.in_chunks = batches.on_accelerator(problems)
        self._from_threads = batches.from_the_host(self._estimate, self.width, problems.backends[0])
        self._compiled_update, self._compiled_chunk = cache.Jitted(self._update), cache.Jitted(self._chunk)

    def start(self, scale: float) -> State:
        point = jnp.asarray(self.coordinates.of(self.problems.parameters.start))
        return jax.device_get(State(point, self.optimizer.init(point), np.asarray(scale, point.dtype)))

    def advance(self, state: State, setting: Setting, number: int, most: int) -> tuple[State, Step]:
        """Take step `number`, and on an accelerator up to `most` steps in all. `Step` has a row for each."""
        if self.in_chunks:
            state, steps = jax.device_get(self._compiled_chunk(state, setting, number, most))
            return state, jax.tree.map(lambda column: column[:most], steps)
        key = jax.random.fold_in(self.key, number)
        estimates = self._from_threads(setting.batches, key, state.point, setting.radius)
        state, step = jax.device_get(
            self._compiled_update(state, setting, jax.tree.map(lambda x: x.mean(0), estimates))
        )
        return state, jax.tree.map(lambda x: np.asarray(x)[None], step)

    def trial(self, state: State, setting: Setting, count: int) -> Step:
        """So many steps from this state, on runs that no real step has."""
        if self.in_chunks:
            return self.advance(state, setting, _FIRST_TRIAL, count)[1]
        return joined([self.advance(state, setting, _FIRST_TRIAL + number, 1)[1] for number in range(count)])

    def _estimate(self, key: Array, point: Array, radius: Array) -> Estimate:
        return self.problems.estimate(key, self.coordinates.vector(point), radius, self.weights)

    def _update(self, state: State, setting: Setting, estimate: Estimate) -> tuple[State, Step]:
        coordinates = self.coordinates
        # Dividing by this step's own scale would discount the rare disasters that it contains.
        gradient = estimate.gradient * coordinates.slope(coordinates.vector(state.point)) / state.scale
        # Optax raises its decay rates to an integer count, which strict promotion refuses.
        with jax.numpy_dtype_promotion("standard"):
            change, optimizer = self.optimizer.update(gradient, state.optimizer, state.point)
        moved = state.point + setting.rate * setting.radius * jnp.asarray(change)
        scale = jnp.where(estimate.scale > 0, estimate.scale, state.scale)
        step = Step(state.point, estimate.objective, gradient, estimate.harm / scale, jnp.asarray(setting.batches))
        return State(coordinates.of(coordinates.vector(moved)), optimizer, scale), step

    def _chunk(self, state: State, setting: Setting, first: Array, count: Array) -> tuple[State, Step]:
        """Up to a stage's steps with no trip to the host. Those past `count` play nothing and change nothing."""

        def step(state: State, offset: Array) -> tuple[State, Step]:
            wanted, key = offset < count, jax.random.fold_in(self.key, first + offset)
            played = jnp.where(wanted, setting.batches, 0)
            estimate = batches.mean_on_device(self._estimate, self.width, played, key, state.point, setting.radius)
            moved, row = self._update(state, setting, estimate)
            return jax.tree.map(lambda new, old: jnp.where(wanted, new, old), moved, state), row

        return lax.scan(step, state, jnp.arange(STAGE))
