"""Policies and environments as pytrees of numbers."""

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxbandits.checks import namespace


def is_number(leaf: Any) -> bool:
    """Whether a leaf is traced. Flags, text and functions are compiled in instead."""
    return isinstance(leaf, numbers.Real | np.ndarray | jax.Array) and not isinstance(leaf, bool)


class Packed(eqx.Module):
    """A tree with everything but its numbers hidden, so that plain `jit` and `vmap` accept it."""

    numbers: list[Any]
    structure: Any = eqx.field(static=True)
    others: tuple[Any, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, tree: Any) -> "Packed":
        leaves, structure = jax.tree.flatten(tree)
        # Python ints become floats, so that c=2 and c=2.0 share a compilation.
        found = [float(x) if isinstance(x, int) else x for x in leaves if is_number(x)]
        return cls(found, structure, tuple(None if is_number(x) else x for x in leaves))

    def unpack(self) -> Any:
        found = iter(self.numbers)
        return self.structure.unflatten([next(found) if x is None else x for x in self.others])


def stack(trees: Sequence[Packed]) -> Packed:
    """One tree whose numbers have a new leading axis."""
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *trees)


def as_pytree(function: Callable[..., Any] | None) -> Any:
    """A function as a pytree, whose leaves are the arguments that a `partial` binds."""
    if function is None or isinstance(function, eqx.Module | jax.tree_util.Partial):
        return function
    if isinstance(function, functools.partial):
        return jax.tree_util.Partial(function.func, *function.args, **function.keywords)
    if not callable(function):
        raise TypeError(f"Expected a function, but got {function!r:.80}.")
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function


def with_closure_as_leaves(function: Any, *example: Any) -> Any:
    """A plain function with the traced numbers that it closes over as leaves, which gradients can move."""
    if jax.tree.leaves(function):
        return function
    converted, constants = jax.closure_convert(function, *example)
    return (
        jax.tree_util.Partial(lambda constants, *args: converted(*args, *constants), constants)
        if constants
        else function
    )


def _name(path: jax.tree_util.KeyPath) -> str:
    # A Partial puts its arguments under an index that users never see.
    steps = tuple(step for step in path if not isinstance(step, jax.tree_util.FlattenedIndexKey))
    return jax.tree_util.keystr(steps, simple=True, separator=".")


def named_numbers(tree: Any) -> dict[str, Any]:
    """The tree's numbers by name: `c`, or `f.a` for the constant `a` of the field `f`."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if is_number(leaf)}


def with_numbers(tree: Any, named: Mapping[str, Any]) -> Any:
    """The tree with these numbers, named as in `named_numbers`. Each replaces None or one of its shape."""
    missing = set(named)

    def replace(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        name = _name(path)
        if name not in named or not (leaf is None or is_number(leaf)):
            return leaf
        value = np.array(named[name], float)
        if leaf is not None and np.ndim(leaf) and np.shape(leaf) != value.shape:
            raise ValueError(f"{type(tree).__name__}'s {name} has shape {np.shape(leaf)}, not {value.shape}.")
        missing.discard(name)
        return value if value.ndim else float(value)

    replaced = jax.tree.map_with_path(replace, tree, is_leaf=lambda x: x is None)
    if missing:
        raise ValueError(f"{type(tree).__name__} has no constant {min(missing)!r}; it has {list(named_numbers(tree))}.")
    return replaced
