"""The exploration function f(t) of the KL policies."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import namespace
from jaxbandits.declarations import declares
from jaxbandits.game import Game
from jaxbandits.ops import log, log1p, total
from jaxbandits.policies.base import Constant, Constants, constant
from jaxbandits.policies.probes import probe_exploration
from jaxbandits.pytrees import with_closure_as_leaves

Function = Callable[[Array, Array], Array]
"""A user's f(t, pulls)."""


class Exploration(NamedTuple):
    """The budget f(t) = max(0, scale * log t + c * log log t), or any `f(t, pulls)`.

    Rounds before `first_round` use that round's budget.
    """

    scale: Constant
    c: Constant
    f: Function | None
    first_round: int = 3

    def budget(self, t: Array, pulls: Array) -> Array:
        t = jnp.maximum(jnp.asarray(t, float), self.first_round)
        if self.f is not None:
            return jnp.maximum(jnp.asarray(self.f(t, pulls), float), 0)
        log_t = log(t)
        return jnp.maximum(self.scale * log_t + self.c * log(log_t), 0)

    def never_falls_from(self, t: Array) -> Array | bool:
        """With a negative c the budget is convex in log t: it falls to its least, or to 0, and then rises."""
        if self.f is not None:
            return True
        log_t = log(jnp.maximum(jnp.asarray(t, float), self.first_round))
        return (self.scale * log_t + self.c >= 0) | (self.budget(t, jnp.ones(())) == 0)

    def leap_obstacle(self, owner: str, game: Game) -> str | None:
        if self.f is None:
            return None
        if not declares(getattr(self.f, "func", self.f), "monotone"):
            return (
                f"{owner}'s f does not declare `monotone = True`: that it never falls with t, nor rises with the pulls"
            )
        probe_exploration(f"{owner}'s f", self.f, game)
        return None


def resolved(f: Function | None, game: Game) -> Function | None:
    """The function with its defaults filled in, and the traced numbers that it reads as leaves."""
    if f is None:
        return None
    if isinstance(f, Constants):
        return cast(Function, f.resolve(game))
    return with_closure_as_leaves(f, np.ones(()), np.ones(game.arms))


def require_one_formula(policy: Constants) -> None:
    """Refuse a policy that has its own `f` and also a `c` or a `scale`, which would be ignored."""
    fields = vars(policy)
    for name in ("c", "scale"):
        value, default = fields[name], policy.__dataclass_fields__[name].default
        if fields["f"] is not None and isinstance(value, float) and value != default:
            raise ValueError(
                f"{policy.name} was given both f and {name}={value:g}; f replaces the whole formula, so drop one."
            )


class Plus(Constants):
    """The exploration function f(t, N) = scale * log(t / N), which makes `KLCUCB` into KL-UCB+.

    Args:
        scale: The weight of the logarithm, at least 0.

    >>> from jaxbandits import KLCUCB
    >>> kl_ucb_plus = KLCUCB(f=Plus())

    Reference: Garivier and Cappé (2011), https://arxiv.org/abs/1102.2490.
    """

    scale: Constant = constant(1.0, low=0, unit=0.25)
    monotone: ClassVar[bool] = True

    def __call__(self, t: Array, pulls: Array) -> Array:
        return self.scale * log(t / pulls)


class PlusPlus(Constants):
    """The exploration function that makes `KLCUCB` into KL-UCB++.

    f(t, N) = scale * log(y * (1 + log(y)^2)) with y = max(share / N, 1), for an arm with N pulls.

    Args:
        scale: The weight of the logarithm, at least 0.
        share: The number of pulls from which an arm has no bonus; by default the horizon over the number of arms.

    >>> from jaxbandits import KLCUCB
    >>> kl_ucb_plus_plus = KLCUCB(f=PlusPlus())

    Reference: Ménard and Garivier (2017), https://arxiv.org/abs/1702.07211.
    """

    scale: Constant = constant(1.0, low=0, unit=0.25)
    share: Constant | None = constant(None, low=0, strict=True)
    monotone: ClassVar[bool] = True

    def resolve(self, game: Game) -> Self:
        return self if self.share is not None else self.replace(share=game.horizon / game.reachable_count)

    def __call__(self, t: Array, pulls: Array) -> Array:
        assert self.share is not None
        log_y = jnp.maximum(log(self.share / pulls), 0)
        return self.scale * (log_y + log1p(log_y * log_y))


class Spline(Constants):
    """An exploration function for `tune` to learn: f(t) = w(t) * log t, with w piecewise linear in log t.

    Args:
        weights: The values of w, each at least 0, at log-spaced rounds from 1 to `last`; by default twelve ones.
        last: The round of the last weight, after which w is constant; by default the horizon.

    >>> from jaxbandits import KLCUCB
    >>> learnable = KLCUCB(f=Spline([1.0] * 12))
    """

    weights: Array = constant((1.0,) * 12, low=0, unit=0.25, vector=True)
    last: Constant | None = constant(None, low=1, strict=True)

    def resolve(self, game: Game) -> Self:
        return self if self.last is not None else self.replace(last=namespace(game.horizon).maximum(game.horizon, 2))

    def __call__(self, t: Array, pulls: Array) -> Array:
        assert self.last is not None
        weights, log_t = jnp.atleast_1d(self.weights), log(t)
        position = jnp.minimum(log_t / log(self.last), 1) * (len(weights) - 1)
        return log_t * total(weights * jnp.maximum(1 - jnp.abs(position - jnp.arange(len(weights), dtype=float)), 0))
