"""Arms whose rewards take finitely many values."""

from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.checks import Numbers, as_floats, namespace, require
from jaxbandits.environments.base import check_arm_shape, reward_range
from jaxbandits.environments.precision import bounded_rewards, centred_on, origin_of
from jaxbandits.environments.stochastic import Names, Stochastic
from jaxbandits.families.finite import k_inf
from jaxbandits.frames import arms_in_rows, columns_in_order_of
from jaxbandits.game import Centred, Game, Rewards
from jaxbandits.numerics.discrete import binomial
from jaxbandits.numerics.keys import Stream
from jaxbandits.ops import take, total


class FiniteSupport(Stochastic):
    """Arm a pays `values[v]` with probability `probabilities[a, v]`.

    Args:
        values: The possible rewards, each listed once, which all arms share.
        probabilities: Their chances, in shape [arms, values] or [instances, arms, values]. Each row sums to 1.
        range: The least and greatest possible reward. By default it is [0, 1] if that holds the values, else their
            extremes.
        names: The arms' names.

    >>> FiniteSupport([1, 3, 5], [[0.5, 0.5, 0], [0, 0.25, 0.75]]).means.tolist()
    [2.0, 4.5]

    Reference: Luedtke, Kaufmann and Chambaz (2016), Theorem 4, https://hal.science/hal-01338733v1.
    """

    values: Numbers
    probabilities: Numbers
    low: Numbers
    high: Numbers
    thresholds: Numbers = eqx.field(metadata={"derived": True})
    origin: Numbers | None = eqx.field(metadata={"derived": True})
    centred: Centred | None = eqx.field(metadata={"derived": True})

    leaps: ClassVar[bool] = True

    def __init__(
        self, values: Numbers, probabilities: Numbers, *, range: Sequence[float] | None = None, names: Names = None
    ) -> None:
        probabilities, names = arms_in_rows("probabilities", columns_in_order_of(values, probabilities), names)
        values, masses = as_floats("values", values), as_floats("probabilities", probabilities)
        xp = namespace(values, masses, range)
        check_arm_shape("values", values.shape, "[values]", (1,))
        check_arm_shape("probabilities", masses.shape, "[arms, values] or [instances, arms, values]", (2, 3))
        if masses.shape[-1] != len(values):
            raise ValueError(
                f"probabilities has {masses.shape[-1]} columns; give one for each of {len(values)} values."
            )
        low, high = reward_range(range, "values", values)
        require("probabilities", masses, masses >= 0, "give a probability of at least 0")
        sums = masses.sum(-1)
        require("The sum of probabilities", sums, xp.abs(sums - 1) < 1e-5, "divide each arm's row by its sum")
        order = xp.argsort(values)
        values, masses = values[order], masses[..., order] / sums[..., None]
        require("The sorted values", values[1:], xp.diff(values) > 0, "list each value once")

        batch = masses.shape[:-2]
        self.values = xp.broadcast_to(values, (*batch, len(values)))
        self.low, self.high = xp.broadcast_to(low, batch), xp.broadcast_to(high, batch)
        origin = origin_of(values)
        self.origin = None if origin is None else xp.full(batch, origin)
        self.centred = centred_on(self.origin, self.low, self.high, self.values)
        self.probabilities = masses
        # Integers resolve rare values at either end, which float32 running sums would not.
        self.thresholds = xp.round(xp.minimum(xp.cumsum(masses, -1), 1) * 2.0**31).astype(xp.uint32)
        self._set_means((masses * self.values[..., None, :]).sum(-1), names)

    def check(self, horizon: int, choose: int | None = None) -> None:
        require("probabilities", self.probabilities, self.probabilities >= 0, "give a probability of at least 0")

    @property
    def rewards(self) -> Rewards:
        return bounded_rewards(Centred(self.low, self.high, self.values), self.origin, self.centred)

    def init(self, game: Game, key: Array) -> Array | None:
        """The origin, so that a checkpoint's states tell whether their rewards were paid less one."""
        return game.rewards.origin

    def draw(self, stream: Stream, arms: Array) -> Array:
        passed = (stream.first[None] >> 1 >= take(self.thresholds, arms).T).astype(jnp.int32)
        # The last threshold is the whole range, up to rounding.
        return take(self.rewards.as_paid.values, jnp.minimum(total(passed), len(self.values) - 1))

    def pay_many(self, stream: Stream, arms: Array, pulls: Array) -> Array:
        masses = take(self.probabilities, arms).T
        beyond = lax.cumsum(jnp.concatenate([masses[1:], jnp.zeros_like(masses[:1])]), reverse=True)

        def count_value(carry: tuple[Array, Array], step: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
            (left, paid), (number, value, mass, later) = carry, step
            rest = jnp.where(mass + later > 0, mass + later, 1)
            count = binomial(stream.at(number), left, mass / rest, later / rest)
            return (left - count, paid + count * value), None

        steps = jax.tree.map(lambda x: x[:-1], (jnp.arange(len(masses)), self.values, masses, beyond))
        (left, paid), _ = lax.scan(count_value, (pulls.astype(float), jnp.zeros(len(arms))), steps)
        return paid + left * self.values[-1]

    def k_inf(self, target: Array) -> Array:
        width = self.high - self.low
        return k_inf(((self.values - self.low) / width)[:, None], self.probabilities.T, (target - self.low) / width)
