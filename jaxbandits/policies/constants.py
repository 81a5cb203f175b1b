"""Numeric fields that are checked against their domains, and the modules that hold them."""

import dataclasses
import math
from typing import Any, Self

import equinox as eqx
import numpy as np
from jax import Array

from jaxbandits.checks import Domain, as_floats, is_traced
from jaxbandits.game import Game
from jaxbandits.pytrees import named_numbers

Constant = float | Array
"""A policy's numeric field: a float as it is typed, and an array while the policy plays."""


def _number(value: Any) -> Any:
    if value is None or is_traced(value):
        return value
    try:
        array = as_floats("A policy's constant", value)
    except TypeError:
        # `Constants.__check_init__` raises the error again, with the field's name.
        return value
    return array if array.ndim else float(array)


def constant(
    default: Any = dataclasses.MISSING,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    strict: bool = False,
    unit: float = 0,
    per_arm: bool = False,
    vector: bool = False,
) -> Any:
    """Declare a policy's numeric field, which is checked against its domain and which `tune` keeps inside it.

    Args:
        default: The value if none is given. Without one, the field is required.
        low: The least allowed value.
        high: The greatest allowed value.
        strict: Whether `low` itself is excluded.
        unit: The least scale on which gradients perturb the value. Otherwise the scale is its distance from `low`, or
            from 0 if there is no `low`.
        per_arm: Whether it may be a list with an entry for each arm.
        vector: Whether it may be a list of any length.

    Returns:
        A dataclass field, to assign in the body of the class.

    >>> from jaxbandits import IndexPolicy
    >>> class Greedy(IndexPolicy):
    ...     bonus: float = constant(1.0, low=0)
    ...
    ...     def index(self, statistics, t, game):
    ...         return statistics.mean + self.bonus / statistics.pulls
    >>> Greedy(bonus=-1)
    Traceback (most recent call last):
    ValueError: Greedy's bonus is -1; give a finite number at least 0.
    """
    return eqx.field(
        default=default,
        converter=_number,
        metadata={"domain": Domain(low, high, strict, unit), "per_arm": per_arm, "vector": per_arm or vector},
    )


class Constants(eqx.Module):
    """A module whose `constant` fields are checked when it is made."""

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "domain" in field.metadata and value is not None:
                if np.ndim(as_floats(f"{self.name}'s {field.name}", value)) > field.metadata["vector"]:
                    raise ValueError(
                        f"{self.name}'s {field.name} has shape {np.shape(value)}; give one number"
                        f"{' or a list' * field.metadata['vector']}. A sweep is a list of policies."
                    )
                field.metadata["domain"].require(f"{self.name}'s {field.name}", value)

    @property
    def name(self) -> str:
        """The name of the class, as error messages show it."""
        return type(self).__name__

    def resolve(self, game: Game) -> Self:
        """Fill in the defaults that depend on the game. This may run on traced values.

        Args:
            game: The rules of the game.

        Returns:
            A copy with those defaults, or the module itself if it has none.
        """
        return self

    def domain(self, name: str, game: Game) -> Domain:
        """The values that a constant may take in this game.

        Args:
            name: The name of the field, with dots for a nested one, such as "policy.c".
            game: The rules of the game.

        Returns:
            A `Domain`, with the limits `low` and `high`.
        """
        head, _, rest = name.partition(".")
        if isinstance(inner := getattr(self, head), Constants):
            return inner.domain(rest, game)
        return self.__dataclass_fields__[head].metadata.get("domain", Domain())

    def default_params(self, game: Game) -> list[str]:
        """Say what `tune` tunes if nothing is named.

        Args:
            game: The rules of the game.

        Returns:
            The names of the constants of an inner `policy` or `f`, or else of the module's own.
        """
        for name in ("policy", "f"):
            if isinstance(inner := getattr(self, name, None), Constants):
                return [f"{name}.{param}" for param in inner.default_params(game)]
            if inner is not None:
                return [name] if named_numbers(inner) else []
        return [name for name in named_numbers(self) if not name.startswith("family.")]

    def replace(self, **changes: Any) -> Self:
        """Change some fields, without checking the new values.

        Args:
            **changes: The new values, by the names of their fields.

        Returns:
            A changed copy.
        """
        return eqx.tree_at(
            lambda module: [getattr(module, name) for name in changes],
            self,
            list(changes.values()),
            is_leaf=lambda x: x is None,
        )
