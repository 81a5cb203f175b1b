"""Elementary functions that some back ends compute faster than XLA does."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.dispatch import operation


@operation
def log(x: Array | float) -> Array:
    """The natural logarithm.

    Args:
        x: A float, or an array of them.

    Returns:
        log(x) for each entry.
    """
    return jnp.log(x)


@operation
def log1p(x: Array) -> Array:
    """The logarithm of 1 + x, which is precise for a small x.

    Args:
        x: An array of floats.

    Returns:
        log(1 + x) for each entry.
    """
    return jnp.log1p(x)


@operation
def expm1(x: Array) -> Array:
    """The exponential less 1, which is precise for a small x.

    Args:
        x: An array of floats.

    Returns:
        exp(x) - 1 for each entry.
    """
    return jnp.expm1(x)
