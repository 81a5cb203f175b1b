"""What a one-parameter family of reward distributions provides."""

import abc
import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import Domain, Numbers
from jaxbandits.declarations import declares
from jaxbandits.families.statistics import Statistics
from jaxbandits.numerics.floats import bisect
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import take


class Family(eqx.Module):
    """Reward distributions indexed by their mean. Methods work entry by entry.

    A new family needs `support`, `kl` and `sample`; Thompson sampling also needs `prior` and
    `posterior_rank`, and Bayes-UCB `prior` and `compute_quantile_rank`. Overriding `solve_upper_bound`
    makes KL-CUCB faster.

    >>> class Geometric(Family):  # failures before the first success
    ...     support = (0, math.inf)
    ...
    ...     def kl(self, p, q):
    ...         return jax.scipy.special.xlogy(p, p / q) - (1 + p) * jnp.log((1 + p) / (1 + q))
    ...
    ...     def sample(self, keys, means):
    ...         return jax.vmap(jax.random.geometric)(keys, 1 / (1 + means)) - 1.0
    >>> round(float(Geometric().upper_bound(0, math.log(3))), 4)
    2.0

    Reference: Luedtke, Kaufmann and Chambaz (2016), section 4.1, https://hal.science/hal-01338733v1.
    """

    support: ClassVar[tuple[float, float]]
    """The least and greatest possible reward."""

    prior: ClassVar[tuple[float, float] | None] = None
    """Thompson sampling's default (alpha, beta)."""

    prior_domains: ClassVar[tuple[Domain, Domain]] = (Domain(0), Domain(0))
    """The values that alpha and beta may take."""

    def __check_init__(self) -> None:
        if not hasattr(self, "support"):
            raise TypeError(f"{type(self).__name__} has no support; add one such as `support = (0, math.inf)`.")

    @abc.abstractmethod
    def kl(self, p: Array, q: Array) -> Array:
        """The Kullback-Leibler divergence between two members of the family.

        Args:
            p: The mean of the first.
            q: The mean of the second.

        Returns:
            KL(p, q), in nats.
        """

    @abc.abstractmethod
    def sample(self, keys: Array, means: Array) -> Array:
        """Draw rewards.

        Args:
            keys: A vector of random keys.
            means: A vector of means, of the same length.

        Returns:
            One reward for each key and mean.
        """

    def pay(self, stream: Stream, means: Array, residuals: Array, arms: Array) -> Array:
        """Draw the rewards of the pulled arms, as the engines do. By default this calls `sample`.

        Args:
            stream: A random stream for each of the `arms`.
            means: The mean of every arm of the game. The family's constants have an entry for every arm too.
            residuals: What float32 rounded off those means.
            arms: The arms to pull.

        Returns:
            A reward for each of the `arms`.
        """
        family, means = take((self, means + residuals), arms)
        return family.sample(stream.key, means)

    def upper_bound(self, mean: Numbers, level: Numbers) -> Array:
        """The KL upper confidence bound, with derivatives by the implicit function theorem.

        Args:
            mean: The observed mean.
            level: The largest divergence allowed, such as log t / pulls.

        Returns:
            sup{q : KL(mean, q) <= level}.
        """
        return _upper_bound(self, *jnp.broadcast_arrays(jnp.asarray(mean, float), jnp.asarray(level, float)))

    def solve_upper_bound(self, mean: Array, level: Array) -> Array:
        """Compute `upper_bound` without its derivatives. This default bisects, which suits any family but is slow.

        Args:
            mean, level: As in `upper_bound`, as float arrays of one shape.

        Returns:
            The bound for each entry.
        """
        room = jnp.minimum(self.support[1] - mean, 1e30)
        return mean + bisect(lambda gap: self.kl(mean, mean + gap) <= level, room)

    def bound_rank(self, statistics: Statistics, budget: Array) -> Array:
        """Rank the arms by their upper bounds, on any scale that is cheaper or more precise than the bounds.

        Args:
            statistics: What has been seen of each arm.
            budget: The value of the exploration function f(t).

        Returns:
            An increasing function of each arm's sup{q : pulls * KL(mean, q) <= budget}; by default the bound itself.
        """
        return self.upper_bound(statistics.mean, budget / statistics.pulls)

    def bound_of_rank(self, rank: Array) -> Array:
        """Undo the change of scale in `bound_rank`.

        Args:
            rank: What `bound_rank` returned.

        Returns:
            The upper bound on the mean.
        """
        return rank

    def posterior(
        self, key: Array, statistics: Statistics, alpha: Numbers | None = None, beta: Numbers | None = None
    ) -> Array:
        """Draw each arm's mean from its posterior.

        Args:
            key: One key, for all the arms.
            statistics: What has been seen of each arm.
            alpha: The prior's first constant, by default the family's own.
            beta: The prior's second constant, by default the family's own.

        Returns:
            A draw for each arm, or +inf where the posterior is improper.

        >>> from jaxbandits.families import Bernoulli
        >>> seen = Statistics.of(pulls=[10**6], total=[250_000])
        >>> round(float(Bernoulli().posterior(jax.random.key(0), seen)[0]), 2)
        0.25

        Reference: Thompson (1933), https://doi.org/10.1093/biomet/25.3-4.285.
        """
        return self.draw_of_rank(self.posterior_rank(key, statistics, *self.prior_given(alpha, beta)))

    def prior_given(self, alpha: Numbers | None, beta: Numbers | None) -> tuple[Numbers, Numbers]:
        """Fill in the prior's constants, or raise an error if the family has no prior.

        Args:
            alpha, beta: A constant of the prior, or None for the family's own.

        Returns:
            The pair (alpha, beta).
        """
        if self.prior is None:
            raise ValueError(
                f"{type(self).__name__} has no posterior; use KLCUCB(), or define prior and posterior_rank."
            )
        return self.prior[0] if alpha is None else alpha, self.prior[1] if beta is None else beta

    def draw_of_rank(self, rank: Array) -> Array:
        """Undo the change of scale in `posterior_rank`.

        Args:
            rank: What `posterior_rank` returned.

        Returns:
            The draw of the mean.
        """
        return rank

    def posterior_rank(self, key: Array, statistics: Statistics, alpha: Array, beta: Array) -> Array:
        """Rank the arms by posterior draws, on any scale that is cheaper or more precise than the draws.

        Args:
            key, statistics, alpha, beta: As in `posterior`, with the prior's constants filled in.

        Returns:
            An increasing function of a draw of each arm's mean, or +inf where the posterior is improper.
        """
        raise NotImplementedError(f"{type(self).__name__} has no posterior: define prior and posterior_rank.")

    def cache_quantile_terms(self, statistics: Statistics, alpha: Array, beta: Array) -> Any:
        """Compute the terms of `compute_quantile_rank` that change only when an arm is pulled.

        Args:
            statistics: What has been seen of some arms, which may be only the pulled ones.
            alpha, beta: The prior's constants, as one number each.

        Returns:
            A pytree of arrays with an entry for each of those arms; by default None.
        """
        return None

    def compute_quantile_rank(self, statistics: Statistics, alpha: Array, beta: Array, depth: Array) -> Array:
        """Rank the arms by an upper quantile of their posteriors, on the scale of `posterior_rank`.

        Args:
            statistics: What has been seen of each arm, with the result of `cache_quantile_terms` in `cached`.
                Every arm has a positive number of pulls.
            alpha, beta: The prior's constants, as one number each.
            depth: Minus the log of the probability above the quantile, at least log 2.

        Returns:
            An increasing function of each arm's quantile, which `draw_of_rank` undoes.
        """
        raise NotImplementedError(
            f"{type(self).__name__} has no posterior quantile; use KLCUCB(), or define compute_quantile_rank."
        )

    @property
    def mean_limits(self) -> tuple[float, float]:
        """The least and greatest mean that an arm may have."""
        return max(self.support[0], -1e15), min(self.support[1], 1e15)

    @property
    def bounded(self) -> bool:
        """Whether both ends of the support are finite."""
        return all(map(math.isfinite, self.support))


class StreamFamily(Family):
    """A family whose sampler reads an engine's streams directly, which saves a hash for each reward."""

    pays_directly: ClassVar[bool] = False
    """Whether engines may bypass `sample`. It is not inherited, since a subclass may have its own."""

    def encode(self, means: Array, residuals: Array) -> Array:
        """One number an arm for `sample_encoded`."""
        return means + residuals

    @abc.abstractmethod
    def sample_encoded(self, stream: Stream, codes: Array) -> Array:
        """A reward for each code, from a stream each whose words are already random."""

    def sample(self, keys: Array, means: Array) -> Array:
        # The words of `jax.random.key(seed)` are just 0 and the seed, until they are hashed.
        means = jnp.asarray(means, float)
        return self.sample_encoded(Stream.of(keys).at(0), self.encode(means, jnp.zeros_like(means)))

    def pay(self, stream: Stream, means: Array, residuals: Array, arms: Array) -> Array:
        if not declares(self, "pays_directly"):
            return super().pay(stream, means, residuals, arms)
        family, codes = take((self, self.encode(means, residuals)), arms)
        return family.sample_encoded(stream, codes)


@jax.custom_jvp
def _upper_bound(family: Family, mean: Array, level: Array) -> Array:
    return family.solve_upper_bound(mean, level)


@_upper_bound.defjvp
def _upper_bound_jvp(
    primals: tuple[Family, Array, Array], tangents: tuple[Family, Array, Array]
) -> tuple[Array, Array]:
    family, mean, _ = primals
    bound = _upper_bound(*primals)
    leaves, structure = jax.tree.flatten((family, mean, bound))
    leaves = [jnp.asarray(leaf, float) for leaf in leaves]

    def slope(position: int) -> Array:
        def divergence(leaf: Array) -> Array:
            family, p, q = structure.unflatten([*leaves[:position], leaf, *leaves[position + 1 :]])
            return family.kl(p, q)

        return jax.jvp(divergence, (leaves[position],), (jnp.ones_like(leaves[position]),))[1]

    *slopes, steepness = map(slope, range(len(leaves)))
    # At the ends of the range a slope is infinite or undefined; 0 keeps gradients finite.
    weights = [jnp.nan_to_num(x / steepness, posinf=0, neginf=0) for x in (*(-s for s in slopes), 1)]
    return bound, sum((w * t for w, t in zip(weights, jax.tree.leaves(tangents), strict=True)), jnp.zeros_like(bound))
