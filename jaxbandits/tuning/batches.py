"""Play many batches at once: from threads on a CPU, and side by side on an accelerator."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.backends import accelerator
from jaxbandits.backends.choice import Backend, local_devices
from jaxbandits.execution import cache, tiles
from jaxbandits.execution.threads import in_threads
from jaxbandits.tuning.problems import Problems

# An accelerator is kept busy by about this many runs, but takes no more than this many entries.
_ACCELERATOR_RUNS = 2**16
_ACCELERATOR_ENTRIES = 2**23

Batch = Callable[..., Any]
"""`batch(key, *args)` gives the results of one batch of runs."""


def on_accelerator(problems: Problems) -> bool:
    return any(backend.rules is accelerator.RULES for backend in problems.backends)


def side_by_side(problems: Problems, most: int) -> int:
    """How many batches one call should play, given that no more than `most` are wanted."""
    if not on_accelerator(problems):
        return 1
    runs = problems.simulations * problems.total(lambda _: 1)
    entries = problems.simulations * problems.total(lambda problem: problem.working_size)
    return max(min(_ACCELERATOR_RUNS // runs, _ACCELERATOR_ENTRIES // entries, most), 1)


def _group(batch: Batch, width: int, key: Array, first: Array, *args: Any) -> Any:
    """Batches `first` up to `first + width`, along a leading axis. A batch's key depends on its number alone."""
    if width == 1:
        return jax.tree.map(lambda x: x[None], batch(jax.random.fold_in(key, first), *args))
    return jax.vmap(lambda number: batch(jax.random.fold_in(key, number), *args))(first + jnp.arange(width))


def from_the_host(batch: Batch, width: int, backend: Backend) -> Callable[..., Any]:
    """A function of `(count, key, *args)` that gives so many batches' results, as NumPy arrays."""
    jitted = cache.Jitted(functools.partial(_group, batch, width), backend.compiler_options)
    devices = local_devices()[:1]

    def play(count: int, key: Array, *args: Any) -> Any:
        # Compiling here keeps the threads from each doing so, and gives them the caller's device.
        program = jitted.program(key, 0, *args)
        groups = in_threads(
            lambda first: jax.device_get(program(key, first, *args)), range(0, count, width), tiles.workers(devices)
        )
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *groups)

    return play


def mean_on_device(batch: Batch, width: int, count: Array, key: Array, *args: Any) -> Any:
    """The mean result of so many batches, inside a program. `count` may be traced."""
    group = jax.jit(functools.partial(_group, batch, width))

    def add(number: Array, sums: Any) -> Any:
        first = number * width
        wanted = first + jnp.arange(width) < count
        results = group(key, first, *args)
        return jax.tree.map(
            lambda total, x: total + x.sum(0, where=wanted.reshape(-1, *[1] * (x.ndim - 1))), sums, results
        )

    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape[1:], x.dtype), group.eval_shape(key, count, *args))
    sums = lax.fori_loop(0, (count + width - 1) // width, add, zeros)
    return jax.tree.map(lambda total: total / count.astype(float), sums)
