"""All that policies, families and environments add to `jax.numpy`.

Each operation is written for one run and has a plain definition, which the reference back end
uses. The other back ends have faster rules with the same meaning.
"""

from jaxbandits.numerics.arms import largest, put, take, total
from jaxbandits.numerics.elementary import expm1, log, log1p
from jaxbandits.numerics.loops import repeat, repeat_while, when
from jaxbandits.numerics.ranking import MOST_IN_ORDER, in_listed_order, nth_largest, top

__all__ = [
    "MOST_IN_ORDER",
    "expm1",
    "in_listed_order",
    "largest",
    "log",
    "log1p",
    "nth_largest",
    "put",
    "repeat",
    "repeat_while",
    "take",
    "top",
    "total",
    "when",
]
