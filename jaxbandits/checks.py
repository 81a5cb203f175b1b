"""Argument checks whose errors name the value and the remedy. Traced values pass unchecked."""

import math
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

Numbers = Any
"""A Python number, a sequence of them, or a NumPy or JAX array."""


class NeedsFloat64(ValueError):
    """float32 would give a wrong result. `simulate` answers this by working in float64."""

    def __str__(self) -> str:
        return f"{self.args[0]} in float32; make this call inside `with jax.enable_x64(True):`."


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*values: Any) -> Any:
    """NumPy, which keeps float64 and compiles nothing, unless a value is traced."""
    return jnp if is_traced(values) else np


def as_floats(name: str, values: Numbers) -> Any:
    """A float64 copy of the values, or a JAX array if they are traced."""
    if is_traced(values):
        return jnp.asarray(values, float)
    try:
        if values is None or np.asarray(values).dtype.kind in "USc":
            raise TypeError
        return np.array(values, np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be numbers, in rows of equal length, but is {values!r:.80}.") from None


def require(name: str, values: Any, valid: Any, remedy: str) -> None:
    """Raise an error that names the first entry which is not valid."""
    if is_traced((values, valid)) or np.all(valid):
        return
    values, valid = np.broadcast_arrays(values, valid)
    place = np.unravel_index(np.argmin(valid), valid.shape)
    subscript = f"[{', '.join(map(str, place))}]" if place else ""
    raise ValueError(f"{name}{subscript} is {values[place]:.10g}; {remedy}.")


def whole(name: str, value: Any, low: int, high: int, why: str = "") -> int:
    """The value as an int from `low` to `high`. A float such as 1e5 is welcome."""
    if is_traced(value):
        raise TypeError(f"{name} must be a Python number, not traced: close over it, or mark it static in jit.")
    number = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise TypeError(f"{name} is {value!r:.80}; give a whole number.")
    if not low <= float(number) <= high or number % 1:
        raise ValueError(f"{name} is {number!r}; give a whole number from {low:,} to {high:,}{why}.")
    return int(number)  # pyright: ignore[reportArgumentType]


class Domain(NamedTuple):
    """The values that a constant may take. `low` itself is excluded if `strict`.

    A constant with a bound is perturbed and tuned in proportion to its distance from it: from
    `low`, or from `high` if `from_top` or there is no `low`; or to `unit` if that is larger. One
    with no bound moves freely through 0, and its `unit` is 1 unless it declares another.
    """

    low: Any = -math.inf
    high: Any = math.inf
    strict: Any = False
    unit: Any = 0
    from_top: Any = False

    @property
    def declared(self) -> Any:
        """Whether anything is known of the constant's scale."""
        return np.isfinite(self.low) | np.isfinite(self.high) | (np.asarray(self.unit) > 0)

    def require(self, name: str, value: Any) -> None:
        limits = [f"{'above' if self.strict else 'at least'} {self.low:g}"] * math.isfinite(self.low)
        limits += [f"at most {self.high:g}"] * math.isfinite(self.high)
        inside = (value > self.low if self.strict else value >= self.low) & (value <= self.high)
        remedy = f"give a finite number {' and '.join(limits)}".strip()
        require(name, value, inside & (abs(value) < 1e30), remedy)
