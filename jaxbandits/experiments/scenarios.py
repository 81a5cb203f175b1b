"""Problems from the literature, by name."""

import functools
from typing import Any

from jaxbandits.environments import (
    Bernoulli,
    CappedExponential,
    Cascade,
    PositionBased,
    hard_instances,
    punish_optimism,
)

_SCENARIOS: dict[str, Any] = {
    "simulation-1": lambda: (Bernoulli([0.5, 0.45, 0.45, 0.4, 0.3]), 100_000, 2),
    "simulation-2": lambda: (Bernoulli([0.7, 0.6, 0.5, 0.3, 0.2]), 100_000, 3),
    "minimax-hard": lambda: (hard_instances(10, 100_000), 100_000, 1),
    "minimax-deterministic": lambda: (Bernoulli([1] + [0] * 9), 100_000, 1),
    "minimax-adaptive": lambda: (punish_optimism(2), 200_000, 1),
    "position-based": lambda: (PositionBased([0.45, 0.35, 0.25, 0.15, 0.05], [0.9, 0.6, 0.3]), 100_000, 3),
    "two-arms": lambda: (Bernoulli([0.9, 0.8]), 20_000, 1),
    "low-rewards": lambda: (Bernoulli([0.1] + [0.05] * 3 + [0.02] * 3 + [0.01] * 3), 20_000, 1),
    "capped-exponentials": lambda: (CappedExponential([1 / 5, 1 / 4, 1 / 3, 1 / 2, 1], 10), 20_000, 1),
}


def _cascade(items: int, shown: int, gap: float) -> tuple[Cascade, int, int]:
    return Cascade([0.2] * shown + [0.2 - gap] * (items - shown)), 100_000, shown


_SCENARIOS |= {
    f"cascade-{items}-{shown}-{gap}": functools.partial(_cascade, items, shown, gap)
    for items, gap in ((16, 0.15), (32, 0.15), (16, 0.075))
    for shown in (2, 4, 8)
}


def scenario(name: str) -> dict[str, Any]:
    """The `environment`, `horizon` and `choose` of a published problem, to pass on with `**`.

    "simulation-1" and "simulation-2" are from Luedtke, Kaufmann and Chambaz (2016).
    "minimax-hard", "minimax-deterministic" and "minimax-adaptive" are this package's own, made to test
    Audibert and Bubeck's (2009) bounds. "cascade-16-2-0.15" and its like, by items, list and gap, are from
    Kveton et al. (2015), and "position-based" is from Lagrée, Vernade and Cappé (2016).
    "two-arms", "low-rewards" and "capped-exponentials" are from Garivier and Cappé (2011).

    Args:
        name: One of those above.

    Returns:
        A dict with the keys `environment`, `horizon` and `choose`.

    >>> scenario("simulation-2")["choose"]
    3
    """
    if name not in _SCENARIOS:
        raise ValueError(f"scenario is {name!r:.80}; give one of {list(_SCENARIOS)}.")
    return dict(zip(("environment", "horizon", "choose"), _SCENARIOS[name](), strict=True))
