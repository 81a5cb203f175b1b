"""Which arms belong to the best allowed sets. A result keeps this, since it cannot keep a function in `actions=`."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.actions import Actions
from jaxbandits.environments import Cascade, PositionBased
from jaxbandits.environments.stochastic import Stochastic

# Two sets tie if their totals differ by less than this share of the weights' range.
_TIE_TOLERANCE = 1e-6


def _list_candidate_sets(weights: np.ndarray, actions: Actions) -> list[np.ndarray]:
    """For each instance, sets that include the best with each arm and the best without it."""
    if actions.maximise is None:
        return [actions.members.T] * len(weights)
    arm_count = weights.shape[-1]

    def find_best_set(index: jax.Array) -> jax.Array:
        instance, sign, arm = jnp.unravel_index(index, (len(weights), 2, arm_count))
        forced = jnp.asarray(weights)[instance].at[arm].set(jnp.where(sign == 0, jnp.inf, -jnp.inf))
        return actions.best(forced, None)

    sets = np.asarray(jax.lax.map(find_best_set, jnp.arange(2 * weights.size)))
    return list(sets.reshape(len(weights), 2 * arm_count, -1))


def classify_arms(environment: Stochastic | Cascade | PositionBased, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
    """Whether each arm is in any best set, and whether it is in every one, in shape [instances, arms]."""
    weights = np.atleast_2d(np.asarray(environment.means, float))
    if isinstance(environment, Cascade):
        # A list is passed over with probability exp(-sum of these).
        weights = -np.log(np.maximum(1 - weights, np.exp(-100)))
    # All sets have the same size, so mapping the weights to [0, 1] keeps their order.
    weights = (weights - weights.min(-1, keepdims=True)) / np.maximum(np.ptp(weights, -1, keepdims=True), 1e-300)
    shares = []
    for row, sets in zip(weights, _list_candidate_sets(weights, actions), strict=True):
        totals = row[sets].sum(-1)
        best_sets = sets[totals >= totals.max() - _TIE_TOLERANCE]
        shares.append(np.bincount(best_sets.ravel(), minlength=len(row)) / len(best_sets))
    return np.greater(shares, 0), np.equal(shares, 1)
