"""Running sums that keep growing correctly in float32."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Sum(NamedTuple):
    """A sum held as `high + low`, with twice the precision of its dtype. Integers need no `low`."""

    high: Array
    low: Array | None

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...], *, whole: bool = False) -> "Sum":
        return cls(jnp.zeros(shape, int), None) if whole else cls(jnp.zeros(shape), jnp.zeros(shape))

    @property
    def value(self) -> Array:
        return self.high.astype(float)

    def add(self, term: Array) -> "Sum":
        if self.low is None:
            return Sum(self.high + term.astype(self.high.dtype), None)
        # Knuth's two-sum finds the rounding error; the last line folds it back into `high`.
        term = jnp.asarray(term, float)
        rough = self.high + term
        kept = rough - self.high
        error = (self.high - (rough - kept)) + (term - kept) + self.low
        high = rough + error
        return Sum(high, error - (high - rough))

    def discounted(self, gamma: Array, complement: Array) -> "Sum":
        """The sum times `gamma`, given `complement` = 1 - gamma to full precision."""
        assert self.low is not None
        # A product would round away a small loss, so that is subtracted instead.
        slow = complement < 0.5
        scaled = Sum(self.high * jnp.where(slow, 1, gamma), self.low * gamma)
        return scaled.add(jnp.where(slow, -complement * self.high, 0))

    def since(self, earlier: "Sum") -> Array:
        """What has been added to an earlier value of this sum."""
        added = self.minus(earlier.high)
        return added if earlier.low is None else added - earlier.low

    def minus(self, reference: Array) -> Array:
        """The sum less a nearby number, without losing the digits in `low`."""
        if self.low is None:
            return (self.high - reference).astype(float)
        return (self.high - reference.astype(float)) + self.low
