"""The root behind the Bernoulli, binomial, Poisson and gamma confidence bounds."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.dispatch import operation
from jaxbandits.numerics.elementary import expm1, log1p
from jaxbandits.numerics.floats import is_double


@operation
def kl_stretch(odds: Array, level: Array, steps: int = 1) -> Array:
    """The u >= 0 with u - odds * log(1 + (1 - exp(-u)) / odds) = level.

    With odds = p / (1 - p) and u = log((1 - p) / (1 - q)), the left side is kl(p, q) / (1 - p).
    Unlike q, u keeps its relative precision when q is close to p or to 1.

    The start is a Padé form that is right to third order for a small level and within 2%
    everywhere. Each Newton step carries Halley's correction, so one leaves a relative error of
    a few parts in 10^7, and two reach float64 precision.
    """
    # The floors change no result, and keep 0 / 0 out of both values and derivatives.
    odds, level = jnp.maximum(odds, 1e-24), jnp.maximum(level, 1e-30)
    mean = odds / (1 + odds)
    spread = jnp.minimum(jnp.sqrt(2 * level / mean), 1e15)
    root = level + mean * spread / (1 + spread * ((1 + mean) / 6 + spread * mean / 12))
    for _ in range(steps):
        gain = -expm1(-root)
        excess = root - odds * log1p(gain / odds) - level
        step = excess * (odds + gain) / (gain * (1 + odds) - excess / gain * odds * (1 - gain) / 2)
        # For a tiny spread the start is exact, and the excess is only rounding noise.
        root = jnp.where(level * (1 + odds) < odds * (5e-11 if is_double() else 5e-5), root, root - step)
    return root
