"""The operations that turn code for one run into code for a batch, whose runs are on the last axis."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.extend.core import jaxpr_as_fun

from jaxbandits.numerics.dispatch import operation


@operation
def map_runs(function: Callable[..., Any], axes: Any = -1) -> Callable[..., Any]:
    """`function` for each run. `axes` is None for an argument that the runs share."""
    return jax.vmap(function, axes, -1)


@operation
def anywhere(flags: Array) -> Array:
    """Whether any entry of any run is true."""
    return flags.any()


@operation
def time_loop[Tree](loop: Callable[[Array, Tree], Tree], bound: Array, state: Tree) -> Tree:
    """`loop(bound, state)`, the loop in which a simulation spends its time. The bound is at least 0."""
    return loop(bound, state)


@operation
def until_each_ends[Tree](
    advance: Callable[[Any, Tree, Array], Tree], going: Callable[[Tree], Array], fixed: Any, state: Tree, steps: Array
) -> Tree:
    """`advance(fixed, state, steps)`, for runs that end after different numbers of steps.

    `going` says which have not ended. A rule may advance a few runs at a time, and some by more steps.
    """
    return advance(fixed, state, steps)


def runs_last(batched: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of one run from one whose arrays all end in an axis of runs.

    `vmap` alone would move the runs to the front, and XLA would then transpose whole arrays
    around every gather and scatter. The result has forward derivatives only.
    """

    @custom_vmap
    def one_run(*args: Any) -> Any:
        return jax.tree.map(lambda x: x[..., 0], batched(*jax.tree.map(lambda x: jnp.expand_dims(x, -1), args)))

    @one_run.def_vmap
    def many_runs(runs: int, mapped: Any, *args: Any) -> tuple[Any, Any]:
        def to_back(x: Array, is_mapped: bool) -> Array:
            return (
                jnp.moveaxis(x, 0, -1) if is_mapped else jnp.broadcast_to(jnp.expand_dims(x, -1), (*jnp.shape(x), runs))
            )

        out = batched(*jax.tree.map(to_back, list(args), mapped))
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), out), jax.tree.map(lambda _: True, out)

    return functools.wraps(batched)(lambda *args: one_run(*args))


def open_closure(function: Callable[..., Any], *example: Any) -> tuple[Callable[..., Any], list[Any]]:
    """The function with the arrays that it closes over as a first argument, and those arrays."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    # A 64-bit array of code that enabled x64 for itself stays inside, since an argument would be cut to 32 bits.
    is_argument = [jax.dtypes.canonicalize_dtype(x.dtype, True) == x.dtype for x in traced.consts]

    def opened(constants: list[Any], *args: Any) -> Any:
        given = iter(constants)
        consts = [next(given) if flag else x for x, flag in zip(traced.consts, is_argument, strict=True)]
        return jax.tree.structure(shapes).unflatten(jaxpr_as_fun(traced.with_consts(consts))(*jax.tree.leaves(args)))

    return opened, list(itertools.compress(traced.consts, is_argument))
