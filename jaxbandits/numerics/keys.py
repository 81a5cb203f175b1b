"""Counter-based random streams on `jax.random`'s keys, at one hash a draw."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.dispatch import operation

# Three times as fast as the default on a CPU.
_GENERATOR = "threefry4x32"


def is_key(value: Any) -> bool:
    """Whether an array, or its description, holds `jax.random` keys."""
    return hasattr(value, "shape") and hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _elementwise(function: Callable[..., Any], *arrays: Array) -> Any:
    arrays = tuple(jnp.broadcast_arrays(*arrays))
    for _ in range(arrays[0].ndim):
        function = jax.vmap(function)
    return function(*arrays)


def _wrap(generator: str, *words: Array) -> Array:
    # XLA sees through this concatenation; under `vmap`, `jnp.stack` hides one behind a transpose.
    return jax.random.wrap_key_data(jnp.concatenate([word[..., None] for word in words], -1), impl=generator)


@operation
def random_words(first: Array, second: Array, counter: Array) -> tuple[Array, ...]:
    """Four random words for each key, given as two words, and each counter."""

    def fold_in(first: Array, second: Array, counter: Array) -> tuple[Array, ...]:
        zero = jnp.zeros_like(first)
        data = jax.random.key_data(jax.random.fold_in(_wrap(_GENERATOR, first, second, zero, zero), counter))
        return tuple(data[word] for word in range(4))

    return _elementwise(fold_in, first, second, counter)


class Stream(NamedTuple):
    """An array of `jax.random` keys, held as two words each so that XLA vectorises over them."""

    first: Array
    second: Array

    @classmethod
    def of(cls, key: Array) -> "Stream":
        """The stream of an array of keys of any kind."""
        data = jax.random.key_data(key)
        return cls(data[..., 0], data[..., 1])

    @property
    def key(self) -> Array:
        """Keys of JAX's default kind: on a CPU, `jax.random.beta` is hundreds of times slower with ours."""
        return _wrap("threefry2x32", *jnp.broadcast_arrays(*self))

    def words(self, counter: Array | int = 0) -> tuple[Array, ...]:
        """The four random words of `jax.random.fold_in`, which alone would cut a counter to 32 bits."""
        counter, second = jnp.asarray(counter), self.second
        if counter.dtype.itemsize == 8:
            second = second + (counter >> 32).astype(jnp.uint32)
        return random_words(self.first, second, counter.astype(jnp.uint32))

    def at(self, counter: Array | int) -> "Stream":
        """A fresh stream for each counter."""
        return Stream(*self.words(counter)[:2])

    def branch(self, number: Array | int) -> "Stream":
        """Independent streams without a hash: a block cipher needs only that keys differ.

        Branch 0 is this stream and branches of branches overlap, so put `at` between two levels.
        """
        return Stream(self.first + jnp.asarray(number).astype(jnp.uint32), self.second)

    def uniform(self) -> Array:
        """A uniform number in (0, 1], read from the words of a stream that came from `at`."""
        return fraction(self.first, self.second)


def fraction(high: Array, low: Array | None = None) -> Array:
    """A uniform number in (0, 1] from one or two words, with full relative precision near 0."""

    def value(word: Array) -> Array:
        # Signed conversions are single instructions on AVX2, and unsigned ones are not.
        return lax.bitcast_convert_type(word >> 1, jnp.int32).astype(float)

    return (value(high) + (0.5 if low is None else fraction(low))) * 2.0**-31


@operation
def multiply_wide(first: Any, second: Any) -> tuple[Array, Array]:
    """The upper and lower words of a product of words, from their halves, since 64 bits may not be enabled."""
    high, low = first >> 16, first & 0xFFFF
    upper, lower = second >> 16, second & 0xFFFF
    middle = high * lower + (low * lower >> 16)
    carry = (low * upper + (middle & 0xFFFF)) >> 16
    return high * upper + (middle >> 16) + carry, first * second


def below(word: Array, bound: Array | int) -> Array:
    """A uniform integer under a bound of at most 2^31."""
    return multiply_wide(word, jnp.asarray(bound).astype(jnp.uint32))[0].astype(jnp.int32)
