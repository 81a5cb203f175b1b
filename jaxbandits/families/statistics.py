"""What has been seen of each arm."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import Numbers
from jaxbandits.numerics.sums import Sum
from jaxbandits.ops import put, take

# Discounted failures stop here, since an arm that has failed never becomes one that has not.
_FAINTEST_FAILURE = 1e-30


class Spread(NamedTuple):
    """Each arm's sum of squared distances from its own mean, and the variance that it gives."""

    squares: Sum
    variance: Array


class Fading(NamedTuple):
    """What discounted statistics need besides, since their pulls are not whole numbers.

    `count_errors` is what rounding took off the counts. `failures` sums `ceiling` - reward, which
    the difference of the pulls and the total would lose; both are None for unbounded rewards.
    """

    count_errors: Array
    failures: Sum | None
    ceiling: Array | None


class Statistics(NamedTuple):
    """Each arm's number of pulls and sum of rewards, exact past 2^24 in float32 too.

    Index formulas use `pulls`, `total`, `mean` and `variance`, which are floats with one entry an arm.


    >>> Statistics.of(pulls=[4, 10], total=[1, 5]).mean.tolist()
    [0.25, 0.5]

    Attributes:
        counts: Each arm's number of pulls, as integers unless they are discounted.
        sums: Each arm's sum of rewards, in the exact form from which `total` is read.
        spread: What `variance` is read from, if it is kept.
        cached: What the policy's `cache` method returned.
        fading: The further sums that discounted statistics need, or None.
    """

    counts: Array
    sums: Sum
    spread: Spread | None = None
    cached: Any = None
    fading: Fading | None = None

    @classmethod
    def empty(cls, arms: int, *, binary: bool, variance: bool = False) -> "Statistics":
        """Make the statistics of arms that have not been pulled.

        Args:
            arms: The number of arms.
            binary: Whether every reward is 0 or 1, so that the sums can be integers.
            variance: Whether to keep the variance, which binary rewards have anyway.

        Returns:
            Statistics with no pulls.
        """
        spread = Spread(Sum.zeros(arms), jnp.zeros(arms)) if variance and not binary else None
        return cls(jnp.zeros(arms, int), Sum.zeros(arms, whole=binary), spread)

    @classmethod
    def discountable(cls, arms: int, *, ceiling: Numbers | None, variance: bool) -> "Statistics":
        """Make empty statistics that can be `discounted`.

        Args:
            arms: The number of arms.
            ceiling: The greatest possible reward, or None if there is none.
            variance: Whether to keep the variance.

        Returns:
            Statistics with no pulls, whose counts are floats.
        """
        zeros = jnp.zeros(arms)
        fading = Fading(zeros, None, None) if ceiling is None else Fading(zeros, Sum.zeros(arms), zeros + ceiling)
        return cls.empty(arms, binary=False, variance=variance)._replace(counts=zeros, fading=fading)

    @classmethod
    def of(cls, pulls: Numbers, total: Numbers) -> "Statistics":
        """Make statistics with given values, to try an index out on.

        Args:
            pulls: Each arm's number of pulls.
            total: Each arm's sum of rewards. Integers stand for rewards of 0 and 1, which have a `variance`.

        Returns:
            Statistics with those `pulls` and that `total`.
        """
        total = jnp.asarray(total)
        whole = jnp.issubdtype(total.dtype, jnp.integer)
        return cls(jnp.asarray(pulls), Sum(total, None if whole else jnp.zeros_like(total)))

    @property
    def pulls(self) -> Array:
        """Each arm's number of pulls, as a float."""
        return self.counts.astype(float)

    @property
    def total(self) -> Array:
        """Each arm's sum of rewards."""
        return self.sums.value

    @property
    def mean(self) -> Array:
        """Each arm's mean reward, or 0 before its first pull."""
        return self.total / self._divisor

    @property
    def variance(self) -> Array:
        """The rewards' mean squared distance from their mean."""
        if self.spread is not None:
            return self.spread.variance
        if self.sums.low is not None:
            raise ValueError("The variance is not kept; set `uses_variance = True` in the policy.")
        return self.mean * (self.shortfall(1) / self._divisor)

    @property
    def _divisor(self) -> Array:
        return jnp.where(self.counts > 0, self.pulls, 1)

    def shortfall(self, top: int) -> Array:
        """How far the rewards fell short of the greatest possible. For Bernoulli arms this counts the failures.

        Args:
            top: The greatest possible reward.

        Returns:
            Each arm's top * pulls - total, which is precise even when it is small.
        """
        if self.fading is not None and self.fading.failures is not None and self.fading.ceiling is not None:
            return self.fading.failures.value + (top - self.fading.ceiling) * self.pulls
        return jnp.maximum(-self.sums.minus(self.counts if top == 1 else self.pulls * top), 0)

    def discounted(self, gamma: Array, complement: Array) -> "Statistics":
        """Multiply the weight of every past pull by `gamma`. The statistics must come from `discountable`.

        Args:
            gamma: The discount.
            complement: 1 - gamma, to full precision.

        Returns:
            The discounted statistics, without `cached`.
        """
        fading, spread = self.fading, self.spread
        assert fading is not None
        counts, count_errors = Sum(self.counts, fading.count_errors).discounted(gamma, complement)
        assert count_errors is not None
        fading = fading._replace(count_errors=count_errors)
        if fading.failures is not None:
            failures = fading.failures.discounted(gamma, complement)
            least = jnp.where(fading.failures.high > 0, _FAINTEST_FAILURE, 0)
            fading = fading._replace(failures=failures._replace(high=jnp.maximum(failures.high, least)))
        if spread is not None:
            spread = spread._replace(squares=spread.squares.discounted(gamma, complement))
        return Statistics(counts, self.sums.discounted(gamma, complement), spread, None, fading)

    def observe(self, rewards: Array, pulls: Array | int = 1) -> "Statistics":
        """Add pulls to every arm.

        The variance stays right for one pull, and for -1 with a reward negated, which undoes one.

        Args:
            rewards: Each arm's sum of new rewards.
            pulls: The number of new pulls, as one number or one for each arm.

        Returns:
            The new statistics, without `cached`.
        """
        counts, fading = self._counts_after(pulls), self.fading
        if fading is not None:
            pulls = jnp.asarray(pulls, float)
            counts, count_errors = Sum(self.counts, fading.count_errors).add(pulls)
            assert count_errors is not None
            fading = fading._replace(count_errors=count_errors)
            if fading.failures is not None and fading.ceiling is not None:
                missed = jnp.maximum(pulls * fading.ceiling - jnp.asarray(rewards, float), 0)
                fading = fading._replace(failures=fading.failures.add(missed))
        return Statistics(counts, self.sums.add(rewards), self._spread_after(rewards, pulls), None, fading)

    def observe_at(self, arms: Array, rewards: Array, pulls: Array | int = 1) -> "Statistics":
        """Add pulls to some arms, as `observe` does to all.

        Args:
            arms: The distinct arms that were pulled.
            rewards: The sum of new rewards for each of them.
            pulls: The number of new pulls, as one number or one for each of them.

        Returns:
            The new statistics of all the arms.
        """
        return put(self, arms, take(self, arms).observe(rewards, pulls))

    def _counts_after(self, pulls: Array | int) -> Array:
        return self.counts + jnp.asarray(pulls, self.counts.dtype)

    def _spread_after(self, rewards: Array, pulls: Array | int) -> Spread | None:
        """Welford's update, which no offset of the rewards can make cancel."""
        if self.spread is None:
            return None
        counts, pulls = self._counts_after(pulls), jnp.asarray(pulls, float)
        divisor = jnp.where(counts > 0, counts, 1).astype(float)
        distance = rewards - pulls * self.mean
        squares = self.spread.squares.add(pulls * (self.pulls / divisor) * jnp.square(distance))
        # When removals leave one reward or none, only rounding error would remain.
        squares = jax.tree.map(lambda part: jnp.where((pulls < 0) & (counts <= 1), 0, part), squares)
        return Spread(squares, jnp.maximum(squares.value, 0) / divisor)
