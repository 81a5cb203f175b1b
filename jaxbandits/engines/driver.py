"""Start, advance and measure a batch under a back end."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
from jax import Array

from jaxbandits.backends.choice import REFERENCE, Backend, Layout, kernel_backend, xla_backend
from jaxbandits.backends.cuda import device as cuda_device
from jaxbandits.backends.cuda.program import Unsupported
from jaxbandits.backends.cuda.threads import Task, run_in_threads
from jaxbandits.engines import lanes as batch
from jaxbandits.engines import leap, scan
from jaxbandits.engines.lanes import BatchState, Lanes

Engine = Literal["scan", "leap"]
_ENGINES = {"scan": scan, "leap": leap}

# Beyond these a run's state leaves one thread's registers, so a warp plays the run.
MAX_THREAD_ARMS = 32
MAX_THREAD_WORKING_SIZE = 128
# Beyond these a round takes a warp longer than plain XLA's launches take.
MAX_WARP_ARMS = 4096
MAX_WARP_WORKING_SIZE = 2**14


class Driver(NamedTuple):
    engine: Engine
    backend: Backend

    def start(self, lanes: Lanes) -> BatchState:
        with self.backend.rules.in_use():
            return _ENGINES[self.engine].start(lanes)

    def advance(self, lanes: Lanes, state: BatchState, steps: Array) -> BatchState:
        return advance_together([self], [lanes], [state], steps)[0]

    def measure(self, lanes: Lanes, state: BatchState) -> dict[str, Array]:
        with self.backend.rules.in_use():
            return batch.measure(lanes, state)

    def play(self, lanes: Lanes) -> BatchState:
        """The batch at its last recorded time."""
        return self.advance(lanes, self.start(lanes), lanes.times[-1])


def advance_together(
    drivers: Sequence[Driver], lanes: Sequence[Lanes], state: Sequence[BatchState], steps: Array
) -> list[BatchState]:
    """Advance batches that share a back end by up to `steps`. In a kernel, they run side by side."""
    backend, batches = drivers[0].backend, list(zip(drivers, lanes, state, strict=True))
    if backend.architecture is None:
        with backend.rules.in_use():
            return [_ENGINES[driver.engine].advance(lanes, state, steps) for driver, lanes, state in batches]
    tasks = [_task(driver, lanes, state, steps) for driver, lanes, state in batches]
    advanced = []
    for before, after in zip(state, run_in_threads(tasks, backend.architecture), strict=True):
        # The scan has one clock. A thread whose run has stopped moves its own to the end.
        advanced.append(after._replace(t=after.t if before.t.ndim else after.t.min(), randomness=before.randomness))
    return advanced


def _task(driver: Driver, lanes: Lanes, state: BatchState, steps: Array) -> Task:
    """The engine's own `advance`, which works on a single lane as it does on a batch."""
    engine, layout, shared_clock = driver.engine, driver.backend.layout, state.t.ndim == 0

    def advance(shared: tuple[Lanes, Any, Array], per_lane: tuple[dict[str, Any], BatchState]) -> BatchState:
        (common, t, steps), (fields, state) = shared, per_lane
        state = state._replace(t=t) if shared_clock else state
        return _ENGINES[engine].advance(common.with_own(fields), state, steps)._replace(randomness=None)

    common = lanes.with_own(dict.fromkeys(lanes.own))
    if shared_clock:
        # The clock has no axis of lanes, so it travels with what they share.
        per_lane_state = state._replace(t=None)  # pyright: ignore[reportArgumentType]
        return Task(advance, (common, state.t, steps), (lanes.own, per_lane_state), layout)
    return Task(advance, (common, None, steps), (lanes.own, state), layout)


def kernel_obstacle(driver: Driver, lanes: Lanes) -> str | None:
    """Why this batch's time loop does not become a kernel, found by trying."""
    try:
        jax.eval_shape(functools.partial(driver.play), lanes)
    except Unsupported as error:
        return str(error)
    return None


def choose_layout(arm_count: int, working_size: int) -> Layout:
    return "thread" if arm_count <= MAX_THREAD_ARMS and working_size <= MAX_THREAD_WORKING_SIZE else "warp"


def choose_driver(
    engine: Engine,
    requested: str,
    device: Any,
    lanes: Lanes,
    working_size: int,
    obstacle: Callable[[Driver, Lanes], str | None] = kernel_obstacle,
) -> Driver:
    """The driver for this device. The choice never depends on the number of runs.

    A device of None stands for a GPU that is not here, for which a program is being exported.
    """
    if requested == "reference":
        return Driver(engine, REFERENCE)
    architecture = cuda_device.OLDEST if device is None else cuda_device.architecture(device)
    wins = lanes.arms <= MAX_WARP_ARMS and working_size <= MAX_WARP_WORKING_SIZE
    if requested == "cuda" or (requested == "auto" and architecture is not None and wins):
        if architecture is None:
            why = "the device is not an NVIDIA GPU"
        else:
            driver = Driver(engine, kernel_backend(architecture, choose_layout(lanes.arms, working_size)))
            why = (device is not None and cuda_device.find_trial_failure(device, driver.backend.layout)) or obstacle(
                driver, lanes
            )
            if not why:
                return driver
        if requested == "cuda":
            raise ValueError(f'backend is "cuda", which cannot play this: {why}. Use backend="auto".')
    return Driver(engine, xla_backend(device))
