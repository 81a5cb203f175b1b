"""Arms with fixed reward distributions from a one-parameter family."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits import families
from jaxbandits.checks import Numbers, as_floats, is_traced, namespace, require
from jaxbandits.declarations import declares
from jaxbandits.environments.base import Additive, Truth, Turn, arm_names, check_arm_shape
from jaxbandits.environments.precision import FAR, NOISE_LIMIT, gaps_at_margin, residuals_of
from jaxbandits.families.finite import k_inf
from jaxbandits.frames import in_order_of, one_for_each_arm
from jaxbandits.game import Game, Rewards
from jaxbandits.numerics.discrete import binomial
from jaxbandits.numerics.floats import is_double
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import take, total

Names = Sequence[Any] | None

# Leaping breaks even with the scan when the lead at the margin is worth about this many rewards.
_REWARDS_OF_LEAD = 300


class Stochastic(Additive):
    """Arms whose n-th pull pays an independent draw, the same under every policy.

    `residuals` are the parts of the means that float32 rounds away. They keep gaps exact between
    means such as 1 - 1e-6 and 1 - 2e-6.
    """

    means: Numbers
    residuals: Numbers = eqx.field(metadata={"derived": True})

    copied_to_lanes: ClassVar[bool] = True

    def _set_means(self, means: Numbers, names: Names) -> None:
        self.means = means
        self.residuals = residuals_of(means)
        self.names = arm_names(names, means.shape[-1])

    @property
    def arms(self) -> int:
        return self.means.shape[-1]

    @property
    def instances(self) -> int | None:
        return len(self.means) if self.means.ndim == 2 else None

    @abc.abstractmethod
    def draw(self, stream: Stream, arms: Array) -> Array:
        """A reward for each of the arms, from a stream each."""

    @abc.abstractmethod
    def k_inf(self, target: Array) -> Array:
        """For one instance, the divergence from each arm to the nearest one with a mean above `target`."""

    def pay(self, state: Any, game: Game, turn: Turn, pulled: Array) -> tuple[Any, Array]:
        return state, self.draw(turn.reward_streams(pulled), pulled)

    def truth(self, game: Game, t: Array) -> Truth:
        return Truth(self.means, gaps_at_margin(self.means, self._residuals(), game.choose))

    def regrets(self, tally: None, chosen: Array, t: Array, game: Game) -> tuple[Array]:
        gaps = self.truth(game, t).gaps
        best = gaps > 0 if game.actions is None else game.marks(game.best(gaps)) > 0
        # The counts are subtracted as integers. Without `actions` no term is negative, so nothing cancels.
        lacking = (jnp.where(best, t, 0) - chosen).astype(float)
        return (jnp.maximum(total(gaps * lacking), 0) * (game.pull / game.choose),)

    def leaping_pays(self, horizon: int, choose: int) -> bool:
        """A block lasts while the lead at the margin does, and arms that tie with no noise never have one."""
        if choose == self.arms or is_traced(self):
            return True
        low, high = (np.asarray(end)[..., None] for end in (self.rewards.low, self.rewards.high))
        rates = np.sort((self.means - low) / (high - low))
        last, rival = rates[..., -choose], rates[..., -choose - 1]
        noise = np.sqrt(np.maximum(last * (1 - last), 0) / horizon)
        return bool(np.all(np.maximum(last - rival, noise) * horizon >= _REWARDS_OF_LEAD))

    def _residuals(self) -> Array:
        return jnp.zeros_like(self.means) if is_double() else self.residuals


class Arms(Stochastic):
    """Arms whose rewards come from any one-parameter family.

    Args:
        family: The reward family, such as `jb.families.Poisson()` or a `Family` of your own.
        means: Each arm's mean reward, in shape [arms] or [instances, arms].
        names: The arms' names.

    >>> Arms(families.Poisson(), [[1, 2, 3], [1, 1, 4]]).instances
    2

    Reference: Luedtke, Kaufmann and Chambaz (2016), section 2, https://hal.science/hal-01338733v1.
    """

    family: families.Family
    origins: Numbers | None = eqx.field(metadata={"derived": True})
    """For Gaussian arms, the origin to subtract from the rewards when 1, 2, ... arms are chosen."""

    leaps: ClassVar[bool] = True

    def __init__(self, family: families.Family, means: Numbers, *, names: Names = None) -> None:
        if not isinstance(family, families.Family):
            raise TypeError(f"family is {family!r:.80}; give one such as jb.families.Poisson().")
        means, names = one_for_each_arm("means", means, names)
        means = as_floats("means", means)
        check_arm_shape("means", means.shape, "[arms] or [instances, arms]", (1, 2))
        self._set_means(means, names)

        def for_each_arm(constant: Any) -> Any:
            try:
                return namespace(constant).broadcast_to(constant, means.shape)
            except ValueError:
                raise ValueError(
                    f"{type(family).__name__}'s constant of shape {np.shape(constant)} does not fit means of shape "
                    f"{means.shape}; give one number, or one for each arm."
                ) from None

        self.family = jax.tree.map(for_each_arm, family)
        gaussian = isinstance(self.family, families.Gaussian)
        self.origins = _origins(means, self.family.sigma) if gaussian else None  # pyright: ignore[reportAttributeAccessIssue]
        self.check(1)

    def check(self, horizon: int, choose: int | None = None) -> None:
        validate_means(type(self).__name__, self.family, self.means)

    @property
    def rewards(self) -> Rewards:
        if self.origins is None:
            return Rewards.of(self.family)
        return Rewards.of(self.family, self.origins[..., 0], None if is_double() else self.origins)

    def pay(self, state: None, game: Game, turn: Turn, pulled: Array) -> tuple[None, Array]:
        # Only the game knows which arms are at the margin, and so which origin is in use.
        centred = self if self.origins is None else eqx.tree_at(lambda x: x.origins, self, game.rewards.origin[None])  # pyright: ignore[reportOptionalSubscript]
        return Stochastic.pay(centred, state, game, turn, pulled)

    def draw(self, stream: Stream, arms: Array) -> Array:
        return self.family.pay(stream, self.rewards.shifted(self.means), self._residuals(), arms)

    def leap_obstacle(self) -> str | None:
        if isinstance(self.family, families.Binomial) and declares(self.family, "pays_directly"):
            return super().leap_obstacle()
        return f"{type(self).__name__} does not have Bernoulli, binomial or finitely supported rewards"

    def pay_many(self, stream: Stream, arms: Array, pulls: Array) -> Array:
        trials, means = self.family.support[1], take(self.means, arms)
        return binomial(stream, pulls.astype(float) * trials, means / trials, (trials - means) / trials)

    def k_inf(self, target: Array) -> Array:
        return self.family.kl(self.means, target)


def validate_means(class_name: str, family: families.Family, means: Numbers) -> None:
    low, high = family.mean_limits
    require("means", means, (means >= low) & (means <= high), f"{class_name} means lie from {low:g} to {high:g}")


def _origins(means: Numbers, sigma: Numbers) -> Numbers:
    """0 or, if that is far, the best mean; or the m-th best, if its noise would be lost even so."""
    xp = namespace(means, sigma)
    ranked, sigma = -xp.sort(-means, -1), sigma.min(-1, keepdims=True)
    first = xp.where(xp.abs(ranked[..., :1]) > FAR * sigma, ranked[..., :1], 0)
    return xp.where(xp.abs(ranked - first) > NOISE_LIMIT * sigma, ranked, first)


class Bernoulli(Arms):
    """Arms that pay 1 with probability `means`, and otherwise 0.

    Args:
        means: Each arm's chance of paying 1, in shape [arms] or [instances, arms].
        names: The arms' names.

    >>> Bernoulli([0.5, 0.45, 0.45, 0.4, 0.3]).arms
    5

    Reference: Luedtke, Kaufmann and Chambaz (2016), section 5, https://hal.science/hal-01338733v1.
    """

    leaps: ClassVar[bool] = True

    def __init__(self, means: Numbers, *, names: Names = None) -> None:
        super().__init__(families.Bernoulli(), means, names=names)


class Binomial(Arms):
    """Arms that pay the number of successes in `trials` trials at the rate means / trials.

    Args:
        means: Each arm's mean number of successes, from 0 to `trials`, in shape [arms] or [instances, arms].
        trials: The trials in one pull, from 1 to 10^7, which is the same for all arms.
        names: The arms' names.

    >>> Binomial([2.5, 7], trials=10).rewards.high
    10

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 3, https://hal.science/hal-01338733v1.
    """

    leaps: ClassVar[bool] = True

    def __init__(self, means: Numbers, trials: int, *, names: Names = None) -> None:
        super().__init__(families.Binomial(trials), means, names=names)


class Gaussian(Arms):
    """Arms that pay Normal(means, sigma^2).

    Args:
        means: Each arm's mean reward, in shape [arms] or [instances, arms].
        sigma: The standard deviation, as one number or one for each arm.
        names: The arms' names.

    >>> Gaussian([0, 0.5], sigma=2).family.sigma.tolist()
    [2.0, 2.0]

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 3, https://hal.science/hal-01338733v1.
    """

    def __init__(self, means: Numbers, sigma: Numbers = 1.0, *, names: Names = None) -> None:
        super().__init__(families.Gaussian(in_order_of(means, "sigma", sigma)), means, names=names)


class Poisson(Arms):
    """Arms that pay Poisson(means).

    Args:
        means: Each arm's mean count, from 0 to 10^7, in shape [arms] or [instances, arms].
        names: The arms' names.

    >>> Poisson([0.5, 3]).rewards.bounded
    False

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 3, https://hal.science/hal-01338733v1.
    """

    def __init__(self, means: Numbers, *, names: Names = None) -> None:
        super().__init__(families.Poisson(), means, names=names)


class Gamma(Arms):
    """Arms that pay Gamma(shape, scale = means / shape).

    Args:
        means: Each arm's mean reward, above 0, in shape [arms] or [instances, arms].
        shape: The distribution's shape, from 0.1 to 10^6, which is the same for all arms.
        names: The arms' names.

    >>> Gamma([1, 2], shape=3).family.shape
    3.0

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 3, https://hal.science/hal-01338733v1.
    """

    def __init__(self, means: Numbers, shape: float, *, names: Names = None) -> None:
        super().__init__(families.Gamma(shape), means, names=names)


class Exponential(Gamma):
    """Arms that pay exponential rewards with the given means, not rates.

    Args:
        means: Each arm's mean reward, above 0, in shape [arms] or [instances, arms].
        names: The arms' names.

    >>> Exponential([1, 2]).family.shape
    1.0

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 3, https://hal.science/hal-01338733v1.
    """

    def __init__(self, means: Numbers, *, names: Names = None) -> None:
        super().__init__(means, 1, names=names)


class CappedExponential(Stochastic):
    """Arms that pay min(cap, X), for an exponential X with the given rate, on the range [0, cap].

    The mean is (1 - exp(-rate * cap)) / rate.

    Args:
        rates: Each arm's rate, above 0, in shape [arms] or [instances, arms].
        cap: The largest reward, above 0.
        names: The arms' names.

    >>> CappedExponential([0.2, 1], cap=10).means.round(3).tolist()
    [4.323, 1.0]

    Reference: Garivier and Cappé (2011), scenario 3, https://arxiv.org/abs/1102.2490.
    """

    rates: Numbers
    cap: Numbers

    def __init__(self, rates: Numbers, cap: float, *, names: Names = None) -> None:
        rates, names = one_for_each_arm("rates", rates, names)
        rates, limit = as_floats("rates", rates), as_floats("cap", cap)
        check_arm_shape("rates", rates.shape, "[arms] or [instances, arms]", (1, 2))
        if limit.ndim:
            raise ValueError(f"cap has shape {limit.shape}; give one number for all arms and instances.")
        for name, value in (("rates", rates), ("cap", limit)):
            require(name, value, (value >= 1e-15) & (value <= 1e15), "give a value from 1e-15 to 1e15")
        xp = namespace(rates, limit)
        self.rates, self.cap = rates, xp.broadcast_to(limit, rates.shape[:-1])
        self._set_means(-xp.expm1(-rates * self.cap[..., None]) / rates, names)

    @property
    def rewards(self) -> Rewards:
        return Rewards(families.Bernoulli(), 0, self.cap, bounded=True)

    def draw(self, stream: Stream, arms: Array) -> Array:
        return jnp.minimum(-jnp.log(stream.uniform()) / take(self.rates, arms), self.cap)

    def k_inf(self, target: Array) -> Array:
        # Gauss-Legendre nodes stand for the density below the cap.
        nodes, weights = np.polynomial.legendre.leggauss(256)
        values, rates = (nodes[:, None] + 1) / 2, self.rates[None] * self.cap
        masses = jnp.vstack([weights[:, None] / 2 * rates * jnp.exp(-rates * values), jnp.exp(-rates)])
        return k_inf(jnp.vstack([values, 1]), masses, target / self.cap)
