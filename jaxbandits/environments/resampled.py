"""Arms that replay observed rewards in random order."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits import families
from jaxbandits.checks import Numbers, as_floats, require
from jaxbandits.environments.base import check_arm_shape, reward_range
from jaxbandits.environments.stochastic import Names, Stochastic
from jaxbandits.families.bounded import MIN_WIDTH
from jaxbandits.frames import distinct_names, is_pandas
from jaxbandits.game import MOST_LISTED, Rewards
from jaxbandits.numerics.floats import bisect
from jaxbandits.numerics.keys import Stream, below


class Resampled(Stochastic):
    """Arm a pays one of `samples[a]`, drawn uniformly and with replacement, so its mean is theirs.

    The family is `Bounded`, so `Thompson` learns each arm's variance. Its posterior spans `range` if
    that is given, and otherwise the samples' extremes.

    Args:
        samples: Each arm's observed rewards, in lists of any lengths; or a dict or a DataFrame of
            such lists by name.
        range: The least and greatest possible reward. By default it is [0, 1] if that holds the
            samples, else their extremes.
        names: The arms' names.

    >>> Resampled({"old": [0, 0, 30], "new": [0, 25]}).means.tolist()
    [10.0, 12.5]

    Reference: Efron (1979), "Bootstrap methods", section 2, https://doi.org/10.1214/aos/1176344552.
    """

    samples: Numbers = eqx.field(metadata={"derived": True})
    """All arms' samples end to end, each arm's in increasing order, less `origin`."""
    starts: Numbers = eqx.field(metadata={"derived": True})
    values: Numbers = eqx.field(metadata={"derived": True})
    sizes: Numbers
    origin: Numbers
    """None, unless the range is so far from 0 that float32 would blur it. Then it is the range's low end."""
    low: Numbers
    high: Numbers
    """The ends of the range, less `origin`."""
    family: families.Bounded = eqx.field(metadata={"derived": True})
    sha256: str = eqx.field(static=True)
    """A hash of the samples, which stands for them in a saved result."""

    copied_to_lanes: ClassVar[bool] = False

    def __init__(self, samples: Any, *, range: Sequence[float] | None = None, names: Names = None) -> None:
        if isinstance(samples, Mapping) or is_pandas(samples, "DataFrame") or is_pandas(samples, "Series"):
            names = distinct_names(samples.keys()) if names is None else names
            samples = [observed for _, observed in samples.items()]
        by_arm = [as_floats(f"samples[{arm}]", observed) for arm, observed in enumerate(samples)]
        if not by_arm:
            raise ValueError("samples is empty; give a list of rewards for each arm.")
        for arm, observed in enumerate(by_arm):
            check_arm_shape(f"samples[{arm}]", observed.shape, "[samples]", (1,))
            require(f"samples[{arm}]", observed, np.isfinite(observed), "give a finite number")
            # The order of a log's rows then has no effect on a result.
            observed.sort()

        pooled = np.concatenate(by_arm)
        low, high = reward_range(range, "samples", pooled)
        least, most = (np.array([pooled.min(), pooled.max()]) - low) / (high - low)
        # The default range can be [0, 1] for samples in any small units, which must not affect the posterior.
        self.family = (
            families.Bounded(least, most) if range is None and most - least >= MIN_WIDTH else families.Bounded()
        )
        self.origin = low if abs(low) > 100 * (high - low) else None
        shift = 0 if self.origin is None else self.origin
        self.samples, self.low, self.high = pooled - shift, low - shift, high - shift
        self.sizes = np.array([len(observed) for observed in by_arm], np.int32)
        self.starts = np.cumsum(self.sizes, dtype=np.int32) - self.sizes
        values = np.unique(self.samples)
        self.values = values if len(values) <= MOST_LISTED else None
        self.sha256 = hashlib.sha256(self.samples.data).hexdigest()
        self._set_means(np.array([observed.mean() for observed in by_arm]), names)

    @property
    def rewards(self) -> Rewards:
        return Rewards(self.family, self.low, self.high, bounded=True, values=self.values, origin=self.origin)

    def draw(self, stream: Stream, arms: Array) -> Array:
        return self.samples[self.starts[arms] + _uniform_place(stream, self.sizes[arms])]

    def k_inf(self, target: Array) -> Array:
        # The largest mean of log(1 + weight * (target - x) / (high - target)) over weights in [0, 1].
        target = target if self.origin is None else target - self.origin
        owners = np.repeat(np.arange(self.arms), self.sizes)
        gaps = jnp.divide(target - self.samples, self.high - target)

        def mean_by_arm(terms: Array) -> Array:
            return jax.ops.segment_sum(terms, owners, self.arms, indices_are_sorted=True) / jnp.asarray(
                self.sizes, float
            )

        weight = bisect(lambda weight: mean_by_arm(gaps / (1 + weight[owners] * gaps)) > 0, jnp.ones(self.arms))
        divergence = jnp.maximum(mean_by_arm(jnp.log1p(weight[owners] * gaps)), 0)
        return jnp.where(target < self.high, divergence, jnp.inf)


def _uniform_place(stream: Stream, size: Array) -> Array:
    """floor(size * u) for a u of 64 bits. With 32, some of ten million samples would come 0.2% more often."""
    fraction = stream.first * size.astype(jnp.uint32)
    carries = fraction + below(stream.second, size).astype(jnp.uint32) < fraction
    return below(stream.first, size) + carries.astype(jnp.int32)
