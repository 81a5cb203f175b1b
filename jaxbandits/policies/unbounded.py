"""Which subclasses of an index policy for rewards in [0, 1] may also play unbounded rewards."""

from jaxbandits.policies.base import Policy

# The methods that read rewards, and so may assume that they lie in [0, 1].
_REWARD_METHODS = frozenset({"index", "cache", "rank", "select", "update", "absorb"})


def supports_unbounded(policy: Policy) -> bool:
    """Whether a class sets `plays_unbounded`, and no subclass of it overrides a method that reads rewards."""
    for attributes in map(vars, type(policy).__mro__):
        if "plays_unbounded" in attributes:
            return attributes["plays_unbounded"]
        if not _REWARD_METHODS.isdisjoint(attributes):
            break
    return False
