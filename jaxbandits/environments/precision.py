"""Keep the digits of rewards and means that float32 would round away."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprTypeError, check_jaxpr, jaxpr_as_fun

from jaxbandits import families
from jaxbandits.checks import Numbers, is_traced
from jaxbandits.game import Centred, Rewards
from jaxbandits.numerics.floats import is_double
from jaxbandits.ops import nth_largest

if TYPE_CHECKING:
    from jaxbandits.environments.base import Environment

# Numbers this many times their spread from 0 are far: float32 keeps under five digits of their differences.
FAR = 100

# Past this many deviations from the origin, float32 keeps under three digits of Gaussian noise.
NOISE_LIMIT = 1e4

_SAMPLED_ROUNDS = (0, 1, 3, 10, 30, 100, 300)
_MAX_SAMPLED_ENTRIES = 10**6


def residuals_of(means: Numbers) -> Numbers:
    """What float32 rounds off the means. Traced ones have already lost it."""
    return jnp.zeros_like(means) if is_traced(means) else means - means.astype(np.float32)


def origin_of(rewards: Numbers) -> float | None:
    """A float32 number near the rewards if they are far from 0, and otherwise None."""
    if is_traced(rewards):
        return None
    least, most = np.min(rewards), np.max(rewards)
    return float(np.float32(least)) if 0 < FAR * (most - least) < abs(least) else None


def centred_on(origin: Numbers | None, low: Numbers, high: Numbers, values: Numbers | None) -> Centred | None:
    """A range and its values less the origin, if there is one."""
    if origin is None:
        return None
    return Centred(low - origin, high - origin, None if values is None else values - np.expand_dims(origin, -1))


def bounded_rewards(plain: Centred, origin: Numbers | None, centred: Centred | None) -> Rewards:
    """The rewards in a range, which float64 needs no origin for."""
    if is_double():
        origin, centred = None, None
    low, high, values = plain
    return Rewards(families.Bernoulli(), low, high, bounded=True, values=values, origin=origin, centred=centred)


def in_two_parts(function: Callable[[], Array]) -> tuple[Array, Array]:
    """Call a user's function in float64, and give its result in float32 and what that rounds off."""
    with jax.enable_x64(True):
        exact = jnp.asarray(function(), jnp.float64)
        # A compiler may drop a conversion to float32 and back, but not this.
        rounded = jax.lax.reduce_precision(exact, exponent_bits=8, mantissa_bits=23)
        return rounded.astype(jnp.float32), (exact - rounded).astype(jnp.float32)


def _evaluate_in_float64(function: Callable[[Array], Array], rounds: np.ndarray) -> Array:
    """While a cached float32 program holds a NumPy array, JAX reuses that conversion in float64, and fails on it."""
    with jax.enable_x64(True):
        traced = jax.make_jaxpr(function)(rounds)
        try:
            check_jaxpr(traced)
        except JaxprTypeError:
            traced = traced.with_consts([x.astype(float) if x.dtype == np.float32 else x for x in traced.consts])
        with jax.ensure_compile_time_eval():
            return jaxpr_as_fun(traced)(rounds)[0]


def sample_rounds(function: Callable[[Array], Array]) -> np.ndarray | None:
    """`function(t)` in float64, with a row for each of a few early rounds; or None if the result is traced."""
    try:
        values = _evaluate_in_float64(jax.vmap(function), np.array(_SAMPLED_ROUNDS))
    except (TypeError, ValueError, IndexError):
        # A user's function fails again when it is played, and the engine then explains the error.
        return None
    return None if is_traced(values) else np.asarray(values)


def sample_instances[Batch: Environment](
    environment: Batch, function: Callable[[Batch, Array, Array], Array]
) -> np.ndarray | None:
    """`function(instance, t, key)` as in `sample_rounds`, with an axis of instances after that of rounds.

    Of a batch with over `_MAX_SAMPLED_ENTRIES` features in a round, only the first instances are sampled.
    """
    feature_count = environment.arms * (environment.rewards.dimensions or 1)
    indices = np.arange(min(environment.instances or 1, max(_MAX_SAMPLED_ENTRIES // feature_count, 1)))

    def sample_round(t: Array) -> Array:
        key = jax.random.key(t)
        return jax.vmap(lambda index: function(environment.instance(index), t, key))(indices)

    return None if is_traced(environment) else sample_rounds(sample_round)


def gaps_at_margin(means: Array, residuals: Array | None, choose: int) -> Array:
    """Each mean less the m-th largest."""
    margin = nth_largest(means, choose)
    if residuals is None:
        return means - margin
    # Without the `where`, a compiler may add constant means to their residuals first, and lose those again.
    gaps = jnp.where(means == margin, 0, means - margin) + residuals
    return gaps - nth_largest(gaps, choose)
