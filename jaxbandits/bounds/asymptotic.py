"""Lower bounds on regret and on pulls that grow with log T."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.bounds.arguments import checked_rounds, margin_of
from jaxbandits.checks import Numbers
from jaxbandits.environments import Cascade, PositionBased
from jaxbandits.environments.stochastic import Stochastic
from jaxbandits.families import Bernoulli


class Split(NamedTuple):
    """Masks of the arms whose means are above, equal to and below the m-th largest.

    Attributes:
        above: Whether each arm's mean is above the m-th largest.
        on: Whether it equals the m-th largest.
        below: Whether it is below the m-th largest.
    """

    above: np.ndarray
    on: np.ndarray
    below: np.ndarray


def split(environment: Stochastic, choose: int = 1) -> Split:
    """Sort the arms into the paper's sets L, M and N: above, on and below the margin, the m-th largest mean.

    Args:
        environment: Arms with fixed distributions.
        choose: The number m of arms that are chosen in a round.

    Returns:
        A `Split` of three masks, each in the shape of the means.

    >>> import jaxbandits as jb
    >>> split(jb.Bernoulli([0.5, 0.45, 0.45, 0.4]), choose=2).on.tolist()
    [False, True, True, False]

    Reference: Luedtke, Kaufmann and Chambaz (2016), section 2, https://hal.science/hal-01338733v1.
    """
    margin, means = margin_of(environment, choose), environment.means
    return Split(means > margin, means == margin, means < margin)


def draw_rates(environment: Stochastic, choose: int = 1) -> np.ndarray:
    """The least pulls per log T of each arm below the margin: 1 / K_inf(arm, mu_m), for the m-th largest mean mu_m.

    Args:
        environment: Arms with fixed distributions.
        choose: The number m of arms that are chosen in a round.

    Returns:
        The rates, in the shape of the means, with NaN for the arms on or above the margin.

    >>> import jaxbandits as jb
    >>> draw_rates(jb.Gaussian([1, 0.5])).tolist()
    [nan, 8.0]

    Reference: Luedtke, Kaufmann and Chambaz (2016), Lemma 1, https://hal.science/hal-01338733v1.
    """
    margin = margin_of(environment, choose)
    with jax.enable_x64(True), np.errstate(divide="ignore"):
        if environment.instances is None:
            divergences = environment.k_inf(margin[0])
        else:
            indices = np.arange(environment.instances)
            divergences = jax.vmap(lambda index, mean: environment.instance(index).k_inf(mean))(indices, margin[:, 0])
        rates = 1 / np.asarray(divergences)
    return np.where(environment.means < margin, rates, np.nan)


def regret_rate(environment: Stochastic | Cascade | PositionBased, choose: int = 1) -> np.ndarray:
    """The least regret per log T: the sum over arms below the margin of (mu_m - mu) / K_inf.

    For a `Cascade`, that is multiplied by the chance that none of the best m - 1 attracts. For
    `PositionBased`, each arm is tried in the position where it costs least for what it teaches.

    Args:
        environment: Arms with fixed distributions, a `Cascade` or a `PositionBased` list.
        choose: The number m of arms that are chosen in a round.

    Returns:
        The rate, or one for each instance.

    >>> import jaxbandits as jb
    >>> round(float(regret_rate(jb.Bernoulli([0.5, 0.45, 0.45, 0.4, 0.3]), choose=2)), 4)
    12.9959

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 2, https://hal.science/hal-01338733v1; Kveton et al.
    (2015), Theorem 4, https://arxiv.org/abs/1502.02763; Lagrée, Vernade and Cappé (2016), Theorem 6,
    https://arxiv.org/abs/1606.02448. The last two were written without the papers at hand.
    """
    if isinstance(environment, Cascade):
        others = np.sort(environment.means)[..., environment.arms - choose + 1 :]
        return regret_rate(environment.items, choose) * np.prod(1 - others, -1)
    if isinstance(environment, PositionBased):
        return _position_based_rate(environment, choose)
    return np.nansum((margin_of(environment, choose) - environment.means) * draw_rates(environment, choose), -1)


def _position_based_rate(environment: PositionBased, choose: int) -> np.ndarray:
    environment.check(1, choose)
    means, chances = -np.sort(-environment.means), -np.sort(-environment.examination)
    best, worse = means[..., :choose], means[..., choose:, None]
    # An arm in position l displaces its holder, and pushes each later arm down a place.
    pushed = np.zeros_like(best)
    pushed[..., 1:] = chances[..., 1:] * (best[..., 1:] - best[..., :-1])
    later = np.cumsum(pushed[..., ::-1], -1)[..., ::-1] - pushed
    chances, margin = chances[..., None, :], best[..., None, -1:]
    cost = chances * (best[..., None, :] - worse) + later[..., None, :]
    with jax.enable_x64(True), np.errstate(divide="ignore", invalid="ignore"):
        clicks = jnp.broadcast_arrays(chances * worse, chances * margin)
        ratios = cost / np.asarray(Bernoulli().kl(*clicks))
    return np.where(worse < margin, ratios, 0).min(-1).sum(-1)


def _exploration(t: Numbers, c: float) -> np.ndarray:
    log = np.log(checked_rounds("t", t))
    return log + c * np.log(np.maximum(log, 1))


def regret(environment: Stochastic | Cascade | PositionBased, t: Numbers, choose: int = 1, c: float = 0) -> np.ndarray:
    """`regret_rate` times (log t + c log log t): the asymptotic lower bound for c = 0, and a guide to `KLCUCB(c)`.

    Args:
        environment: Arms with fixed distributions, a `Cascade` or a `PositionBased` list.
        t: The round, at least 1, or an array of rounds.
        choose: The number m of arms that are chosen in a round.
        c: The weight of log log t, which counts as 0 before round e.

    Returns:
        The regret, in the shape of `t`, after any axis of instances.

    >>> import jaxbandits as jb
    >>> regret(jb.Gaussian([1, 0.5]), [1, np.e]).tolist()
    [0.0, 4.0]

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 2 and Figure 1, https://hal.science/hal-01338733v1.
    """
    return np.multiply.outer(regret_rate(environment, choose), _exploration(t, c))


def draws(environment: Stochastic, t: Numbers, choose: int = 1, c: float = 0) -> np.ndarray:
    """`draw_rates` times (log t + c log log t): for c = 0, the asymptotic lower bound on each arm's pulls.

    Args:
        environment: Arms with fixed distributions.
        t: The round, at least 1, or an array of rounds.
        choose: The number m of arms that are chosen in a round.
        c: The weight of log log t, which counts as 0 before round e.

    Returns:
        The pulls, with the axes of any instances, of `t` and of the arms; NaN for arms on or above the margin.

    >>> import jaxbandits as jb
    >>> draws(jb.Gaussian([1, 0.5]), np.e).tolist()
    [nan, 8.0]

    Reference: Luedtke, Kaufmann and Chambaz (2016), Lemma 1, https://hal.science/hal-01338733v1.
    """
    rates = draw_rates(environment, choose)
    return np.moveaxis(np.multiply.outer(rates, _exploration(t, c)), rates.ndim - 1, -1)
