"""How strongly samples say that one arm's mean is above another's."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families.base import Family
from jaxbandits.families.gaussian import Gaussian
from jaxbandits.ops import take


def divergences(family: Family, means: Array, pulls: Array, leaders: Array) -> tuple[Array, Array]:
    """KL(mean, pooled mean) for the leader and for the rival of each pair, in shape [leaders, arms].

    The pooled mean is the likeliest under the hypothesis that the two arms are equal.
    """
    by_arm = jax.tree.map(lambda constant: jnp.broadcast_to(constant, means.shape), family)
    precision = pulls / jnp.square(by_arm.sigma) if isinstance(by_arm, Gaussian) else pulls
    own_family, own_mean, own_precision = jax.tree.map(lambda x: x[:, None], take((by_arm, means, precision), leaders))
    by_arm, means, precision = jax.tree.map(lambda x: x[None], (by_arm, means, precision))
    both = own_precision + precision
    pooled = own_mean + (means - own_mean) * precision / jnp.where(both > 0, both, 1)
    return own_family.kl(own_mean, pooled), by_arm.kl(means, pooled)


def separation(family: Family, means: Array, pulls: Array, leaders: Array) -> Array:
    """The log of the generalised likelihood ratio for each leader being above each arm, or 0 if it is not above.

    It is N_a KL(mean_a, pooled) + N_b KL(mean_b, pooled), in shape [leaders, arms].

    Reference: Garivier and Kaufmann (2016), section 3.2, https://arxiv.org/abs/1602.04589.
    """
    own_mean, own_pulls = (x[:, None] for x in take((means, pulls), leaders))
    of_leader, of_rival = divergences(family, means, pulls, leaders)
    means, pulls = means[None], pulls[None]
    informative = (own_mean > means) & (own_pulls > 0) & (pulls > 0)
    return jnp.where(informative, own_pulls * of_leader + pulls * of_rival, 0)
