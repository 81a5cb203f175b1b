"""Decide where XLA writes to memory, and keep the runs on its fastest axis."""

import jax
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint

from jaxbandits.checks import is_traced
from jaxbandits.numerics.keys import is_key


def materialise[Tree](tree: Tree) -> Tree:
    """Write a batch's arrays to memory here, in row-major order.

    XLA would otherwise repeat the arithmetic in each consumer, often unvectorised. A layout
    constraint stops that fusion.
    """
    if not is_traced(tree):
        return tree
    # An array of keys has a hidden axis, which JAX's constraint does not count.
    return jax.tree.map(lambda x: x if is_key(x) else with_layout_constraint(x, Layout(tuple(range(x.ndim)))), tree)


def materialise_both(first: Array, second: Array) -> tuple[Array, Array]:
    """`materialise` two arrays of one shape in a single pass. The second's type is no wider than the first's.

    A kernel of XLA's has one result, so the two travel as the bits of a complex number's parts.
    """
    bits = 8 * first.dtype.itemsize
    parts = (lax.bitcast_convert_type(x, f"float{bits}") for x in (first, second.astype(f"int{bits}")))
    both = materialise(lax.complex(*parts))
    second_bits = lax.bitcast_convert_type(both.imag, f"int{bits}")
    return lax.bitcast_convert_type(both.real, first.dtype), second_bits.astype(second.dtype)
