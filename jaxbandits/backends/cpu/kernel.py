"""On a CPU, compile a whole loop into one native function.

XLA otherwise runs each fused operation as a task of its own, which costs more than a round's
arithmetic on a few dozen runs, and doubles the compile time. It does this by itself for loops
that touch under 1 KB, by marking them `xla_cpu_small_call`; here the mark is set by hand.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxpr_as_fun

from jaxbandits.backends.versions import HAS_SINGLE_KERNEL

# A marked loop cannot call XLA's runtime, as sorts, scatters, products and large reductions do.
_NATIVE = frozenset(
    """abs add add_any and atan2 bitcast_convert_type broadcast_in_dim ceil clamp closed_call clz complex concatenate
    cond convert_element_type copy cos custom_jvp_call custom_vmap_call div dynamic_slice dynamic_update_slice eq erf
    erf_inv exp exp2 expm1 floor fma fmuladd gather ge gt imag integer_pow iota is_finite jit layout_constraint le le_to
    lgamma log log1p log2 logistic lt lt_to max min mul ne neg not one_minus_square or pad polynomial pow random_bits
    random_fold_in random_split random_unwrap random_wrap real reduce_precision rem reshape rev round rsqrt scan
    select_n shift_left shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze stack
    stop_gradient sub tanh transpose unstack while xor""".split()  # noqa: SIM905
)


def _is_native(equation: JaxprEqn) -> bool:
    name, parameters = equation.primitive.name, equation.params
    if name in ("reduce_max", "reduce_min", "reduce_sum", "reduce_and", "reduce_or"):
        operand: Any = equation.invars[0].aval
        # XLA hands these to a library, which a marked loop cannot call.
        in_library = name == "reduce_sum" or operand.dtype not in (bool, jnp.int32, jnp.uint32, jnp.int64)
        return operand.size <= 32 or not in_library
    inner = jax.tree.leaves(parameters, is_leaf=lambda x: isinstance(x, Jaxpr))
    return name in _NATIVE and all(all(map(_is_native, x.eqns)) for x in inner if isinstance(x, Jaxpr))


def as_one_kernel[Tree](loop: Callable[[Array, Tree], Tree], bound: Array, state: Tree) -> Tree:
    """`loop(bound, state)` for a bound of at least 0, as one kernel if all its operations can be."""
    traced = jax.make_jaxpr(loop)(bound, state)
    inputs, structure = jax.tree.flatten(state)

    def plain(bound: Array, constants: list[Array], inputs: list[Array]) -> list[Array]:
        return jaxpr_as_fun(traced.with_consts(constants))(bound, *inputs)

    @jax.jit
    def using_every_input(bound: Array, constants: list[Array], inputs: list[Array]) -> list[Array]:
        # XLA can abort on a marked call that ignores an input, so each feeds a branch never taken.
        firsts = (x.ravel()[0].astype(bound.dtype) for x in (*constants, *inputs) if x.size)
        return plain(jnp.where(bound < 0, functools.reduce(jnp.bitwise_xor, firsts), bound), constants, inputs)

    @jax.custom_jvp
    def native(*args: Any) -> Any:
        # Without the barrier XLA would move constant inputs into the call, and then ignore them.
        results = using_every_input(*lax.optimization_barrier(args))
        return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")

    # Differentiating the marked call would give it further inputs, which it might ignore.
    native.defjvp(functools.partial(jax.jvp, plain))
    args = bound, traced.consts, inputs
    numeric = not any(jnp.issubdtype(x.dtype, jax.dtypes.extended) for x in (*traced.consts, *inputs))
    if HAS_SINGLE_KERNEL and numeric and all(map(_is_native, traced.eqns)):
        return structure.unflatten(native(*args))
    return structure.unflatten(plain(*args))
