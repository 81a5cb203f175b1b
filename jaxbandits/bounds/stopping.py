"""The lower bound on the time to identify the best arms."""

import jax
import numpy as np

from jaxbandits.bounds.allocation import minimise_pulls
from jaxbandits.checks import require, whole
from jaxbandits.environments.stochastic import Arms
from jaxbandits.families import Family
from jaxbandits.families.separation import divergences


def stopping_time(environment: Arms, delta: float, choose: int = 1, pull: int | None = None) -> np.ndarray:
    """The least expected rounds in which any method finds the `choose` best arms, erring with chance `delta`.

    It is kl(delta, 1 - delta) / pull times the least total of pulls N with
    N_a KL(mu_a, pooled) + N_b KL(mu_b, pooled) >= 1 for each best arm a and each other arm b.

    Args:
        environment: Arms of one family. A tie at the margin makes the bound infinite.
        delta: The chance of an error, below 1/2.
        choose, pull: As in `simulate`.

    Returns:
        The number of rounds, or one for each instance.

    >>> import jaxbandits as jb
    >>> round(float(stopping_time(jb.Gaussian([1, 0]), 0.05)), 1)  # 8 kl(0.05, 0.95)
    21.2

    Reference: Garivier and Kaufmann (2016), Theorem 1, https://arxiv.org/abs/1602.04589.
    """
    if not isinstance(environment, Arms):
        raise TypeError(f"environment is a {type(environment).__name__}; this bound needs arms of one family.")
    require("delta", delta, 0 < delta < 0.5, "give a chance above 0 and below 0.5")
    choose = whole("choose", choose, 1, environment.arms - 1, ", which leaves an arm out")
    pull = choose if pull is None else whole("pull", pull, 1, choose, ", which is choose")
    batch = environment.means.shape[:-1]
    instances = (jax.tree.map(lambda x, i=i: x[i], (environment.family, environment.means)) for i in np.ndindex(batch))
    with jax.enable_x64(True):
        pulls = np.reshape([_characteristic_time(family, means, choose) for family, means in instances], batch)
    return pulls * (1 - 2 * delta) * np.log((1 - delta) / delta) / pull


_divergences = jax.jit(divergences)


def _characteristic_time(family: Family, means: np.ndarray, choose: int) -> float:
    """A convex program. By the envelope theorem, a constraint's partial derivatives are its two divergences."""
    order = np.argsort(-means).astype(np.int32)
    if means[order[choose - 1]] == means[order[choose]]:
        return np.inf
    # The constraint is symmetric in its two arms, so the smaller group can index the rows.
    rows, columns = sorted((order[:choose], order[choose:]), key=len)

    def compute_terms(row_pulls: np.ndarray, column_pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pulls = np.empty(len(means))
        pulls[rows], pulls[columns] = row_pulls, column_pulls
        of_row, of_column = (np.asarray(x)[:, columns] for x in _divergences(family, means, pulls, rows))
        return row_pulls[:, None] * of_row, column_pulls * of_column

    return minimise_pulls(compute_terms, len(rows), len(columns))
