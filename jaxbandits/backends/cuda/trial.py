"""Small functions that reach every line that only a GPU executes, and their comparison with XLA on that GPU."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.backends.choice import Layout
from jaxbandits.backends.cuda.rules import mark_call
from jaxbandits.backends.cuda.threads import Task, run_in_threads
from jaxbandits.backends.cuda.translator import MODERATE_DIVISORS
from jaxbandits.numerics.keys import multiply_wide

Results = dict[str, Array]

# The kernel and XLA each approximate elementary functions in their own way. This is in units of rounding.
_TOLERANCE = 64
_FLOATS = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 1.5, 1.0001, 1e-9, -0.3, 7.3, 2e-38, 3e9, -1e19, 3e38)
_INTEGERS = (0, 1, -1, 2, 3, 7, -7, 31, 32, 33, 100, 65535, 65536, 0x12345678, -0x61C88647, 2**30, 2**31 - 1, -(2**31))
_NAN_WINS = "whether a NaN wins a reduction"
"""Names a result that must be true, whatever XLA gives."""
_SINGLE = np.dtype(np.float32)
_UNARY = "cbrt", "ceil", "cos", "exp", "expm1", "floor", "logistic", "round", "sin", "tan", "tanh"


def _compute_floats(_: None, per_lane: tuple[Array, Array]) -> Results:
    x, y = per_lane
    # NVIDIA's library functions get arguments of a size at which both sides promise full precision.
    small_x, small_y = (
        jnp.where(jnp.isfinite(z) & ((jnp.abs(z) > 10) | (jnp.abs(z) < 1e-10) & (z != 0)), 2, z) for z in per_lane
    )
    return {
        **{name: getattr(lax, name)(x) for name in ("log", "log1p", "sqrt", "rsqrt", "sign", "is_finite")},
        **{name: getattr(lax, name)(x, y) for name in ("add", "mul", "div", "max", "min", "lt", "ne")},
        **{name: getattr(lax, name)(small_x) for name in _UNARY},
        **{name: getattr(lax, name)(small_x, small_y) for name in ("pow", "atan2", "rem")},
        "reciprocal": mark_call(MODERATE_DIVISORS, lax.div)(small_x, small_y),
        "conversion to an integer": x.astype(int),
        "conversion to uint32": x.astype(jnp.uint32),
    }


def _compute_integers(_: None, per_lane: tuple[Array, Array]) -> Results:
    x, y = per_lane
    high, low = multiply_wide(x.astype(jnp.uint32), y.astype(jnp.uint32))
    binary = "div", "rem", "shift_left", "shift_right_logical", "shift_right_arithmetic"
    return {
        **{name: getattr(lax, name)(x * y) for name in ("clz", "population_count")},
        **{name: getattr(lax, name)(x, y) for name in binary},
        "a product's upper word": high,
        "a product's lower word": low,
        "conversion to a float": x.astype(float),
    }


def _fill_ring(shared: tuple[Array, Array], per_lane: tuple[Array, Array, Array], length: int = 40) -> Results:
    """A loop, a table, a ring in memory, an argument given twice, and entries of different sizes."""
    (rounds, table), (start, again, flag) = shared, per_lane

    def step(t: Array, ring: Array) -> Array:
        return ring.at[(start + t) % length].add(table[t] * again)[::-1]

    ring = lax.fori_loop(jnp.int32(0), rounds, step, jnp.zeros(length, jnp.int32))
    return {"a ring in memory": jnp.where(flag, ring[-3:] + ring[:3], -ring.sum(dtype=jnp.int32))}


def _exchange_entries(_: None, per_lane: tuple[Array, Array, Array]) -> Results:
    floats, integers, index = per_lane
    # XLA's reductions differ between versions and devices in whether a NaN wins, and in which of several does.
    has_nan, numbers = jnp.isnan(floats).any(), jnp.where(jnp.isnan(floats), 0, floats)
    arrays = {str(x.dtype): x for x in (numbers, numbers.astype(_SINGLE), *map(integers.astype, ("int32", "uint32")))}
    flags = floats != 1
    results = {f"{name} of {kind}": getattr(x, name)() for kind, x in arrays.items() for name in ("max", "min")}
    extremes = [reduce(x) for x in (floats, floats.astype(_SINGLE)) for reduce in (jnp.max, jnp.min)]
    results[_NAN_WINS] = jnp.stack([jnp.isnan(extreme) == has_nan for extreme in extremes]).all()
    for x in (floats, integers, integers.astype(jnp.int8), flags):
        results[f"a shuffle of {x.dtype}"] = x[index]
    return results | {
        "a sum of integers": arrays["int32"].sum(dtype=jnp.int32),
        "a sum of floats": (integers % 1000).astype(float).sum(),
        "any": flags.any(),
        "all": flags.all(),
        "argmax": numbers.argmax(),
        "a shuffle from each thread's own source": integers[:32][(arrays["int32"][32:64] + index) % 32],
    }


def create_tasks(layout: Layout) -> list[Task]:
    """The trials of what this layout adds, in the precision that JAX is set to."""
    floats, integers = np.array(_FLOATS, jnp.result_type(float)), np.array(_INTEGERS, jnp.result_type(int))
    starts = np.arange(70, dtype=np.int32)
    ring_inputs = (np.int32(50), starts[:50]), (starts, starts, starts % 3 == 0)
    if layout == "thread":
        pairs = np.array(list(itertools.product(range(len(floats)), repeat=2))).T
        return [
            *(
                Task(_compute_floats, None, tuple(floats[pairs].astype(x)))
                for x in dict.fromkeys([floats.dtype, _SINGLE])
            ),
            Task(_compute_integers, None, tuple(integers[pairs])),
            Task(_fill_ring, *ring_inputs),
        ]
    # Each lane has one value in a position of its own, among copies of another, or a mixture of the finite ones.
    indices = np.arange(len(floats) ** 2, dtype=np.int32)
    choices = np.where(starts[:, None] == indices % len(starts), indices // len(floats), indices % len(floats))
    choices[:, ::7] = np.random.default_rng(0).integers(3, len(floats), choices[:, ::7].shape)
    return [
        Task(_exchange_entries, None, (floats[choices], integers[choices], indices % len(starts)), "warp"),
        # The first ring is reversed in shared memory, for which the second is too long.
        *(Task(functools.partial(_fill_ring, length=length), *ring_inputs, "warp") for length in (70, 4000)),
    ]


def find_mismatch(tasks: Sequence[Task], device: Any, architecture: int) -> str | None:
    """Run the tasks as a kernel and as plain XLA, and describe the first result on which the two differ."""

    def run_kernel(inputs: list[Any]) -> list[Results]:
        traced = [
            task._replace(shared=shared, per_lane=per_lane)
            for task, (shared, per_lane) in zip(tasks, inputs, strict=True)
        ]
        return run_in_threads(traced, architecture)

    def run_xla(inputs: list[Any]) -> list[Results]:
        return [jax.vmap(task.function, (None, -1), -1)(*x) for task, x in zip(tasks, inputs, strict=True)]

    inputs = jax.device_put([(task.shared, task.per_lane) for task in tasks], device)
    actual, expected = jax.device_get([jax.jit(run)(inputs) for run in (run_kernel, run_xla)])
    for task, ours, theirs in zip(tasks, actual, expected, strict=True):
        for name in ours:
            if name == _NAN_WINS:
                theirs[name] = np.ones_like(ours[name])
            if len(wrong := np.argwhere(~_is_close(ours[name], theirs[name]))):
                index = tuple(wrong[0])
                arguments = ", ".join(str(x[index[-1]]) for x in task.per_lane if x.ndim == 1)
                return f"{name} at ({arguments}) was {ours[name][index]!s}, and not {theirs[name][index]!s}"
    return None


def _is_close(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    if actual.dtype.kind != "f":
        return actual == expected
    # The kernel flushes subnormal numbers to 0, and XLA may not.
    limits = np.finfo(actual.dtype)
    with np.errstate(over="ignore"):
        return np.isclose(actual, expected, _TOLERANCE * limits.eps, 4 * limits.tiny, equal_nan=True)
