"""The sets of arms that may be chosen."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.checks import as_floats, require, whole
from jaxbandits.ops import largest, take, top, total
from jaxbandits.pytrees import as_pytree

__all__ = ["grid_paths", "matchings"]

# Sets times arms in a set. Choosing any 3 of 100 arms takes about half of this.
MOST_MEMBERS = 1_000_000

Allowed = Sequence[Sequence[Any]] | np.ndarray | Callable[[Array], Array] | None
"""A list of sets, or a function from the arms' weights to the allowed set with the largest sum."""


class Actions(eqx.Module):
    """A list of `sets`, or the user's function to `maximise` over them."""

    sets: tuple[tuple[int, ...], ...] | None = eqx.field(static=True)
    maximise: Callable[[Array], Array] | None

    @classmethod
    def of(cls, allowed: Allowed, arms: int, names: Sequence[str] | None, choose: int) -> "Actions | None":
        if allowed is None:
            return None
        if callable(allowed):
            return cls(None, as_pytree(allowed))
        positions = {name: arm for arm, name in enumerate(names or ())}
        if not isinstance(allowed, np.ndarray):
            allowed = [[positions.get(x, x) for x in row] if np.iterable(row) else row for row in allowed]
        sets = as_floats("actions", allowed)
        if sets.ndim != 2 or not sets.size:
            raise ValueError(f"actions has shape {sets.shape}; give a list of sets, each a list of {choose} arms.")
        if sets.shape[1] != choose:
            raise ValueError(f"The sets of actions have {sets.shape[1]} arms, but choose is {choose}; make them agree.")
        _require_few(len(sets), choose)
        require("actions", sets, (sets >= 0) & (sets < arms) & (sets % 1 == 0), f"give an arm from 0 to {arms - 1}")
        sets = np.sort(sets)
        require("The sorted actions", sets[:, 1:], np.diff(sets) > 0, "name an arm only once in a set")
        return cls(tuple(map(tuple, np.unique(sets.astype(int), axis=0).tolist())), None)

    @property
    def members(self) -> np.ndarray:
        """The listed sets, in shape [choose, sets]."""
        return np.array(self.sets, np.int32).T

    def at(self, position: Array) -> Array:
        """The arms of a listed set; or arms that do not exist, for a position that does not."""
        members = self.members
        return jnp.where(position < members.shape[1], jnp.asarray(members)[:, position], -1)

    def sums(self, weights: Array) -> Array:
        """The total weight of each listed set."""
        return total(take(weights, self.members))

    def best(self, weights: Array, priority: Array | None) -> Array:
        """The set with the largest total. Sets that tie follow the priority, and +inf outweighs any finite sum."""
        weights = clip_infinities(weights)
        if self.maximise is not None:
            return jnp.where(jnp.isnan(weights).any(), -1, jnp.asarray(self.maximise(weights), jnp.int32))
        assert priority is not None
        return self.at(top(self.sums(weights), 1, priority)[0])


def clip_infinities(weights: Array) -> Array:
    """Replace infinite weights by finite ones that outweigh any sum of the others."""
    above_any_sum = 2 * len(weights) * (largest(jnp.where(jnp.isfinite(weights), jnp.abs(weights), 0)) + 1)
    return jnp.clip(weights, -above_any_sum, above_any_sum)


def _require_few(count: int, size: int) -> None:
    if count * size > MOST_MEMBERS:
        raise ValueError(
            f"There are over {MOST_MEMBERS // size:,} sets of {size} arms, which is the limit for a list. "
            "Give actions= a function from the arms' weights to the best set."
        )


def _listed(sets: Iterator[Sequence[int]], size: int) -> np.ndarray:
    rows = list(itertools.islice(sets, MOST_MEMBERS // size + 1))
    _require_few(len(rows), size)
    return np.array(rows)


def matchings(rows: int, columns: int | None = None, edges: Sequence[tuple[int, int]] | None = None) -> np.ndarray:
    """Every matching of a bipartite graph that covers its smaller side, for `actions=`.

    Args:
        rows, columns: The vertices on each side. By default there are as many columns as rows.
        edges: The (row, column) of each arm. By default every pair is one, and arm i * columns + j joins row i to
            column j.

    Returns:
        An array of arms with a row for each matching, and min(rows, columns) columns.

    >>> matchings(2).tolist()
    [[0, 3], [1, 2]]

    Reference: Combes, Talebi, Proutiere and Lelarge (2015), https://arxiv.org/abs/1502.03475.
    """
    rows = whole("rows", rows, 1, 1000)
    columns = rows if columns is None else whole("columns", columns, 1, 1000)
    size = min(rows, columns)
    if edges is None:
        _require_few(math.perm(max(rows, columns), size), size)
    ends = np.array(list(np.ndindex(rows, columns))) if edges is None else as_floats("edges", edges).reshape(-1, 2)
    require("edges", ends, (ends >= 0) & (ends < (rows, columns)) & (ends % 1 == 0), "give a row and a column, from 0")
    near, far = ends.astype(int).T[:: 1 if rows <= columns else -1]

    @functools.cache
    def can_finish(vertex: int, used: frozenset[int]) -> bool:
        """Dead ends are cut off at once, so the time follows the number of matchings."""
        from scipy.sparse import csgraph, csr_array

        left = (near >= vertex) & ~np.isin(far, list(used))
        graph = csr_array((np.ones(left.sum()), (near[left], far[left])), (size, max(rows, columns)))
        return np.sum(csgraph.maximum_bipartite_matching(graph) >= 0) == size - vertex

    def extend(arms: tuple[int, ...], used: frozenset[int]) -> Iterator[tuple[int, ...]]:
        if len(arms) == size:
            yield arms
        elif edges is None or can_finish(len(arms), used):
            for arm in by_vertex[len(arms)]:
                if far[arm] not in used:
                    yield from extend((*arms, arm), used | {int(far[arm])})

    by_vertex = [np.flatnonzero(near == vertex).tolist() for vertex in range(size)]
    found = _listed(extend((), frozenset()), size)
    if not len(found):
        raise ValueError(f"No matching of these edges covers {size} vertices; add edges.")
    return found


def grid_paths(down: int, across: int) -> np.ndarray:
    """Every shortest path between opposite corners of a grid, for `actions=` with `choose=down + across`.

    The arms are the edges. The (down + 1) * across that go across come first, row by row, and then
    the down * (across + 1) that go down.

    Args:
        down, across: The steps that a path takes in each direction.

    Returns:
        An array of arms with a row for each path, and down + across columns.

    >>> grid_paths(1, 1).tolist()
    [[2, 1], [0, 3]]

    Reference: Kveton, Wen, Ashkan and Szepesvári (2015), https://arxiv.org/abs/1410.0949.
    """
    down, across = whole("down", down, 1, 1000), whole("across", across, 1, 1000)
    steps = down + across
    _require_few(math.comb(steps, down), steps)
    goes_down = np.zeros((math.comb(steps, down), steps), bool)
    np.put_along_axis(goes_down, np.array(list(itertools.combinations(range(steps), down))), True, 1)
    row = goes_down.cumsum(1) - goes_down
    column = np.arange(steps) - row
    return np.where(goes_down, (down + 1) * across + row * (across + 1) + column, row * across + column)
