"""Play inside a user's `shard_map`, whose loops must otherwise declare which of their values differ between devices."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxbandits.backends.versions import NESTS_SHARD_MAP


def _same_everywhere(kind: Any) -> Any:
    return kind.update(manual_axis_type=kind.manual_axis_type.update(varying=frozenset()))


# The identity, whose result JAX takes to be the same on every device. That is safe while no device talks to another.
_forget = Primitive("forget_varying")
_forget.def_impl(lambda array: array)
_forget.def_abstract_eval(_same_everywhere)
mlir.register_lowering(_forget, lambda _, array: [array])
batching.defvectorized(_forget)


def on_each_device(function: Callable[[Any], Any], tree: Any) -> Any:
    """`function(tree)`, where the function knows nothing of devices. No derivative passes through it."""
    varying = {axis for x in jax.tree.leaves(tree) for axis in jax.typeof(x).manual_axis_type.varying}
    if not varying:
        return function(tree)
    if NESTS_SHARD_MAP:
        # This also covers the values that a user's function closes over.
        results = jax.shard_map(function, in_specs=jax.P(), out_specs=jax.P(), axis_names=set(), check_vma=False)(tree)
    else:
        results = function(jax.tree.map(_forget.bind, tree))
    return lax.pcast(results, tuple(varying), to="varying")
