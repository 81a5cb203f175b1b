"""INF, the implicitly normalised forecaster."""

import abc
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.checks import is_traced, namespace
from jaxbandits.game import Game
from jaxbandits.numerics.floats import bisect, is_double
from jaxbandits.ops import log, repeat, total
from jaxbandits.policies.base import Constant, constant
from jaxbandits.policies.probability import Normaliser, ProbabilityPolicy
from jaxbandits.pytrees import as_pytree

# Stand-ins for the ends of psi's domain, (-inf, 0).
_FAR, _NEAR = 1e30, 1e-30


class _Normalised(ProbabilityPolicy):
    """Probabilities psi(gains - C), where a fixed number of Newton steps finds C."""

    @abc.abstractmethod
    def potential(self, x: Array, t: Array, game: Game) -> Array:
        """psi(x) after t rounds."""

    @abc.abstractmethod
    def bracket(self, previous: Normaliser | None, t: Array, game: Game) -> tuple[Array, Array]:
        """Lemma 3's limits on C less the largest gain, tightened to -psi^-1(1) and -psi^-1(1 / k)."""

    def normalise(self, gains: Array, previous: Normaliser | None, t: Array, game: Game) -> Normaliser:
        low, high = self.bracket(previous, t, game)
        floor = self.potential(jnp.asarray(-_FAR), t, game)

        def newton_step(_: Array, value: Array) -> Array:
            # Above its floor the sum is log-convex in C, so steps on its logarithm climb to the
            # root, and the last round's root is close. The last step alone gives the derivative.
            value = lax.stop_gradient(jnp.clip(value, low, high))
            terms, slopes = jax.jvp(
                lambda c: self.potential(gains - c, t, game) - floor, (value,), (jnp.ones_like(value),)
            )
            mass = total(terms)
            step = log(mass / (1 - game.arms * floor)) * mass / -total(slopes)
            return value + jnp.where(jnp.isfinite(step), step, 0)

        value = repeat(5 if is_double() else 3, newton_step, high if previous is None else previous.value)
        return Normaliser(value, (low, high))

    def probabilities(self, gains: Array, t: Array, game: Game) -> Array:
        weights = self.potential(gains, t, game)
        return weights / total(weights)


class INF(_Normalised):
    """Draw an arm from p = psi(gains - C), with C such that the probabilities sum to 1.

    psi(x) = (scale * sqrt(n k) / -x)^q / k + floor / sqrt(n k), for the horizon n and k arms. The defaults are
    those of Theorem 4, and the horizon must exceed k * floor^2.

    Args:
        q: The power in psi, above 1.
        scale: The constant inside the power, above 0; by default 9 sqrt(q).
        floor: The least probability of an arm, times sqrt(n k); by default q^(q / (2q - 2)).
        psi: A function `psi(x, n, k)` that replaces the whole formula. It must increase, with psi' / psi
            non-decreasing, from below 1 / k at -inf to at least 1 at 0.

    >>> as_exp3 = INF(psi=lambda x, n, k: 0.01 + jnp.exp(0.01 * x))
    >>> INF.without_floor().q
    1.5

    Reference: Audibert and Bubeck (2009), Figure 2, Lemma 3 and Theorem 4, https://enpc.hal.science/hal-00834882.
    """

    q: Constant = constant(3.0, low=1, strict=True)
    scale: Constant | None = constant(None, low=0, strict=True)
    floor: Constant | None = constant(None, low=0)
    psi: Callable[[Array, Any, int], Array] | None = eqx.field(default=None, converter=as_pytree)

    @classmethod
    def without_floor(cls) -> Self:
        """The variant with psi(x) = (2.5 sqrt(n k) / -x)^1.5 / k, whose regret is at most 15 sqrt(n k).

        Returns:
            `INF(q=1.5, scale=2.5, floor=0)`.
        """
        return cls(q=1.5, scale=2.5, floor=0)

    def _constants(self) -> tuple[Constant, Constant]:
        # They are not filled in by `resolve`, so that they follow q when it is tuned.
        scale = 9 * self.q**0.5 if self.scale is None else self.scale
        return scale, self.q ** (self.q / (2 * self.q - 2)) if self.floor is None else self.floor

    def potential(self, x: Array, t: Any, game: Game) -> Array:
        if self.psi is not None:
            return self.psi(x, game.horizon, game.arms)
        (scale, floor), size = self._constants(), jnp.sqrt(game.horizon * game.arms)
        return jnp.exp(self.q * log(scale * size / -x)) / game.arms + floor / size

    def shortest_horizon(self, game: Game) -> Any:
        if self.psi is None:
            return namespace(self).floor(game.arms * self._constants()[1] ** 2) + 1
        psi, k = self.psi, game.arms
        return jnp.ceil(bisect(lambda n: (n < 1) | ~(psi(jnp.asarray(-_FAR), n, k) < 1 / k), jnp.asarray(_FAR)))

    def check(self, game: Game) -> None:
        if self.psi is not None:
            shortest, top = self.shortest_horizon(game), self.potential(jnp.asarray(-_NEAR), 0, game)
            if not is_traced((shortest, top)) and not (shortest < 1e20 and top >= 1):
                raise ValueError(
                    f"INF's psi runs from {self.potential(jnp.asarray(-_FAR), 0, game):g} at -inf to {top:g} at 0; "
                    f"it must start below 1 / {game.arms} and reach 1."
                )
        super().check(game)

    def bracket(self, previous: Normaliser | None, t: Array, game: Game) -> tuple[Array, Array]:
        if previous is not None:
            return previous.limits
        levels = jnp.array([1, 1 / game.arms])
        low, high = bisect(lambda distance: self.potential(-distance, t, game) > levels, jnp.full(2, _FAR))
        return low, high


class TsallisINF(_Normalised):
    """INF with p = 4 / (eta * (losses - C))^2 and eta = scale / sqrt(round), which needs no horizon.

    A pull adds (1 - reward) / p to its arm's loss.

    Args:
        scale: The learning rate eta in the first round, above 0.

    >>> TsallisINF().scale
    2.0

    Reference: Zimmert and Seldin (2021), https://arxiv.org/abs/1807.07623, with importance-weighted estimates.
    """

    scale: Constant = constant(2.0, low=0, strict=True)

    def estimate(self, reward: Array, probability: Array, t: Array, game: Game) -> Array:
        return (reward - 1) / probability

    def potential(self, x: Array, t: Array, game: Game) -> Array:
        return (t + 1) * jnp.square(2 / (self.scale * x))

    def bracket(self, previous: Normaliser | None, t: Array, game: Game) -> tuple[Array, Array]:
        low = 2 * jnp.sqrt(t + 1) / self.scale
        return low, low * game.arms**0.5
