"""Rules for code that becomes one thread or one warp of a kernel, where no batch is left to think of."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.backends import accelerator
from jaxbandits.backends.cuda.positions import WARP_SIZE, count_slots
from jaxbandits.backends.cuda.translator import MODERATE_DIVISORS, WIDE_PRODUCT
from jaxbandits.numerics import arms, keys, loops, products, ranking, rejection, roots
from jaxbandits.numerics.dispatch import Rules, plain
from jaxbandits.numerics.keys import Stream
from jaxbandits.numerics.rejection import Attempt, for_each_entry

# A sum of this few rows is taken slice by slice, which fuses with the arithmetic around it.
_MAX_SLICED = 4
# A warp chooses up to this many arms in straight code, and more in a loop.
_MAX_UNROLLED_PASSES = 8


def replace_in_thread(flags: Array, function: Callable[[Any], Array], arguments: Any, values: Array) -> Array:
    """One copy of the function's code serves the flagged entries in turn."""
    entries = jnp.arange(len(flags), dtype=jnp.int32)
    arguments = jax.tree.map(lambda x: jnp.broadcast_to(x, flags.shape), arguments)

    def replace_one(state: tuple[Array, Array]) -> tuple[Array, Array]:
        flags, values = state
        entry = jnp.where(flags, entries, 0).max(keepdims=True)
        fresh = function(accelerator.take(arguments, entry))
        return flags & (entries != entry), jnp.where(entries == entry, fresh, values)

    return lax.while_loop(lambda state: state[0].any(), replace_one, (flags, values))[1]


def replace_in_warp(flags: Array, function: Callable[[Any], Array], arguments: Any, values: Array) -> Array:
    """The threads work side by side, each on its own flagged entries in turn."""
    length, slots = len(flags), count_slots(len(flags))
    if slots == 1:
        return plain(loops.replace_where)(flags, function, arguments, values)

    def split_by_thread(array: Array) -> Array:
        return jnp.pad(jnp.broadcast_to(array, length), (0, slots * WARP_SIZE - length)).reshape(slots, WARP_SIZE)

    arguments, entries = jax.tree.map(split_by_thread, arguments), jnp.arange(slots, dtype=jnp.int32)[:, None]

    def replace_one_each(state: tuple[Array, Array]) -> tuple[Array, Array]:
        flags, values = state
        # A thread with no flagged entry repeats its first, which is never padding.
        entry = jnp.where(flags, entries, 0).max(0, keepdims=True)
        fresh = function(jax.tree.map(lambda x: jnp.take_along_axis(x, entry, 0, mode="clip")[0], arguments))
        return flags & (entries != entry), jnp.where(flags & (entries == entry), fresh[None], values)

    start = split_by_thread(flags), split_by_thread(values)
    return lax.while_loop(lambda state: state[0].any(), replace_one_each, start)[1].ravel()[:length]


def sum_in_warp(array: Array) -> Array:
    """The order of a warp's additions depends only on the array's shape."""
    return plain(arms.total)(array) if len(array) <= _MAX_SLICED else array.sum(0, array.dtype)


def sum_products_in_warp(weights: Array, rows: Array) -> Array:
    """One reduction, where a product for each row would load all the rows into registers first."""
    if jnp.ndim(weights) > 1:
        return plain(products.weighted_sum)(weights, rows)
    return sum_in_warp(jnp.expand_dims(weights, range(1, jnp.ndim(rows))) * rows)


def find_top_in_warp(scores: Array, count: int, priority: Array) -> Array:
    """A pass for each arm takes a warp fewer instructions than a sort, until most of the arms are chosen."""
    if count <= _MAX_UNROLLED_PASSES or len(scores) >= ranking.NO_ARM:
        return accelerator.top(scores, count, priority)
    return lax.scan(lambda rest, _: accelerator.remove_best(*rest), (scores, priority), length=count)[1]


def reject_until_accepted(quick: Attempt, attempt: Attempt, stream: Stream, parameters: tuple[Array, ...]) -> Array:
    """Every entry gets the quick attempt, and only those that fail go on."""
    streams = for_each_entry(stream, len(parameters[0]))
    draws = quick(streams, parameters)
    in_full = functools.partial(plain(rejection.reject_until_accepted), quick, attempt)
    return loops.replace_where(draws < 0, lambda entry: in_full(*entry), (streams, parameters), draws)


def mark_call(name: str, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """The function as a call that the translator knows by this name. Unlike `lax.composite`, it survives `vmap`."""

    def marked(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    marked.__name__ = name
    return jax.jit(marked, **options)


_wide_product = mark_call(WIDE_PRODUCT, accelerator.multiply_wide)


def multiply_wide(first: Array, second: Array) -> tuple[Array, Array]:
    return _wide_product(*jnp.broadcast_arrays(first, second))


_COMMON = {
    **accelerator.ONE_RUN,
    keys.multiply_wide: multiply_wide,
    rejection.reject_until_accepted: reject_until_accepted,
    # Its floors and its cap keep every divisor under 10^37.
    roots.kl_stretch: mark_call(MODERATE_DIVISORS, plain(roots.kl_stretch), static_argnums=2),
}
THREAD_RULES = Rules("thread", _COMMON | {loops.replace_where: replace_in_thread})
WARP_RULES = Rules(
    "warp",
    _COMMON
    | {
        # A read at a computed index is one shuffle, and a write is a predicated move.
        arms.take: plain(arms.take),
        arms.put: plain(arms.put),
        arms.total: sum_in_warp,
        ranking.top: find_top_in_warp,
        products.weighted_sum: sum_products_in_warp,
        loops.replace_where: replace_in_warp,
    },
)
