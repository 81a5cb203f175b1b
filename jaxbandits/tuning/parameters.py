"""The constants to tune as one vector, with each entry's domain and natural size."""

import dataclasses
import difflib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbandits.checks import Domain, namespace
from jaxbandits.game import Game
from jaxbandits.pytrees import Packed, named_numbers

# exp(60) is still a float32.
_FARTHEST = 60


def _expand(patterns: Sequence[str], known: list[str], owner: str) -> list[str]:
    """The constants that these names stand for: "f" is every one under f."""
    names = []
    for pattern in patterns:
        matches = [name for name in known if name == pattern or name.startswith(f"{pattern}.")]
        if not matches:
            guess = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(str(pattern), known, 1))
            raise ValueError(
                f"params names {pattern!r}, but {owner}'s constants are {known}.{guess} "
                "A constant that is None needs a starting value."
            )
        names += matches
    if not names or len(set(names)) < len(names):
        raise ValueError(f"params is {list(patterns)!r}; name each constant to tune once, out of {owner}'s {known}.")
    return names


@dataclasses.dataclass(frozen=True)
class Parameters:
    """`places` are positions among the policy's numbers. The domain's fields have an entry for each number tuned."""

    policy: Packed
    names: tuple[str, ...]
    places: tuple[int, ...]
    domain: Domain

    @classmethod
    def of(cls, policy: Packed, patterns: Sequence[str], game: Game) -> "Parameters":
        thawed = policy.unpack()
        known = list(named_numbers(thawed))
        names = _expand(patterns, known, thawed.name)
        places = tuple(map(known.index, names))
        domains = [thawed.domain(name, game) for name in names]
        sizes = [np.size(policy.numbers[place]) for place in places]
        low, high, strict, unit, from_top = (np.repeat(field, sizes) for field in zip(*domains, strict=True))
        domain = Domain(low.astype(float), high.astype(float), strict, unit.astype(float), from_top)
        return cls(policy, tuple(names), places, domain)

    def within(self, low: np.ndarray, high: np.ndarray) -> "Parameters":
        """These parameters with further bounds."""
        domain = self.domain._replace(low=np.maximum(self.domain.low, low), high=np.minimum(self.domain.high, high))
        return dataclasses.replace(self, domain=domain)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [np.shape(self.policy.numbers[place]) for place in self.places]

    @property
    def start(self) -> Any:
        xp = namespace(self.policy)
        return xp.concatenate([xp.ravel(xp.asarray(self.policy.numbers[place], float)) for place in self.places])

    @property
    def anchor(self) -> np.ndarray:
        """The point from which each entry's size is measured."""
        low, high, _, _, from_top = self.domain
        return np.where(np.isfinite(low) & ~from_top, low, np.where(np.isfinite(high), high, 0))

    def unit(self, vector: Any) -> Any:
        """The declared units, with a stand-in for an entry that has no bound to measure from, or sits on it."""
        stand_in = np.minimum(1, (self.domain.high - self.domain.low) / 10)
        needed = (self.domain.unit == 0) & (~self.domain.declared | (vector == self.anchor))
        return namespace(vector).where(needed, stand_in, self.domain.unit)

    def size(self, vector: Any) -> Any:
        return namespace(vector).maximum(abs(vector - self.anchor), self.unit(vector))

    def clip(self, vectors: Any) -> Any:
        low = np.where(self.domain.strict, self.domain.low + 1e-6 * np.abs(self.anchor) + 1e-20, self.domain.low)
        low, high = (np.array(end, ndmin=np.ndim(vectors)) for end in (low, self.domain.high))
        return namespace(vectors).clip(vectors, low, high)

    def split(self, vectors: Any) -> dict[str, Any]:
        """Each constant by its name, from vectors along the last axis."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])
        parts = namespace(vectors).split(vectors, ends[:-1], -1)
        return {
            name: part.reshape((*vectors.shape[:-1], *shape))
            for name, part, shape in zip(self.names, parts, self.shapes, strict=True)
        }

    def with_vectors(self, vectors: Any) -> Packed:
        """The policy with these values. Leading axes of `vectors` lead each of its numbers."""
        numbers = [namespace(x).broadcast_to(x, (*vectors.shape[:-1], *np.shape(x))) for x in self.policy.numbers]
        for place, value in zip(self.places, self.split(vectors).values(), strict=True):
            numbers[place] = value
        return dataclasses.replace(self.policy, numbers=numbers)


class Coordinates:
    """Coordinates in which a step of 0.1 changes a constant by a tenth of its size.

    An entry with a unit is asinh(distance / unit), and any other is log(distance).
    """

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.unit = parameters.unit(parameters.start)
        self.side = np.sign(parameters.start - parameters.anchor)

    def of(self, vector: Any) -> Any:
        xp, distance, has_unit = namespace(vector), vector - self.parameters.anchor, self.unit > 0
        linear = xp.arcsinh(distance / np.where(has_unit, self.unit, 1))
        logarithmic = xp.log(xp.maximum(abs(distance), np.exp(-_FARTHEST)))
        return xp.where(has_unit, linear, logarithmic)

    def vector(self, point: Any) -> Any:
        xp = namespace(point)
        point = xp.clip(point, -_FARTHEST, _FARTHEST)
        distance = xp.where(self.unit > 0, self.unit * xp.sinh(point), self.side * xp.exp(point))
        return self.parameters.clip(self.parameters.anchor + distance)

    def slope(self, vector: Any) -> Any:
        """The derivative of each entry in its coordinate."""
        xp, distance = namespace(vector), vector - self.parameters.anchor
        return xp.where(self.unit > 0, xp.hypot(distance, self.unit), distance)
