"""StableHLO's element types and entry-by-entry operations, in CUDA C."""

import numpy as np
from jax.extend.mlir.dialects import stablehlo

from jaxbandits.backends.cuda.program import Operation, Unsupported

_TYPES = {
    "i1": ("bool", np.bool_),
    "i8": ("signed char", np.int8),
    "ui8": ("unsigned char", np.uint8),
    "i16": ("short", np.int16),
    "ui16": ("unsigned short", np.uint16),
    "i32": ("int", np.int32),
    "ui32": ("unsigned", np.uint32),
    "i64": ("long long", np.int64),
    "ui64": ("unsigned long long", np.uint64),
    "f32": ("float", np.float32),
    "f64": ("double", np.float64),
}

_LIBRARY = {
    "abs": "fabs",
    "cbrt": "cbrt",
    "ceil": "ceil",
    "cosine": "cos",
    "exp2": "exp2",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "floor": "floor",
    "is_finite": "isfinite",
    "log": "logarithm",
    "log2": "log2",
    "log_plus_one": "logarithm_of_one_plus",
    "round_nearest_afz": "round",
    "round_nearest_even": "rint",
    "rsqrt": "rsqrt",
    "sine": "sin",
    "sqrt": "sqrt",
    "tan": "tan",
    "tanh": "tanh",
}
_FLOAT = {name: function + "({0})" for name, function in _LIBRARY.items()} | {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negate": "-{0}",
    "fma": "fma({0}, {1}, {2})",
    "atan2": "atan2({0}, {1})",
    "logistic": "1 / (1 + exp(-{0}))",
    "power": "pow({0}, {1})",
    "remainder": "fmod({0}, {1})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
}
# Integers wrap, which C promises only of unsigned ones, and a shift by the width or more empties them.
_INTEGER = {
    "add": "(WIDE){0} + (WIDE){1}",
    "subtract": "(WIDE){0} - (WIDE){1}",
    "multiply": "(WIDE){0} * (WIDE){1}",
    "divide": "quotient({0}, {1})",
    "remainder": "modulo({0}, {1})",
    "negate": "-(WIDE){0}",
    "abs": "{0} < 0 ? -(WIDE){0} : (WIDE){0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "shift_left": "(UNSIGNED){1} < BITS ? (WIDE){0} << {1} : 0",
    "shift_right_logical": "(UNSIGNED){1} < BITS ? (UNSIGNED){0} >> {1} : 0",
    "shift_right_arithmetic": "(SIGNED){0} >> ((UNSIGNED){1} < BITS ? {1} : BITS - 1)",
    "count_leading_zeros": "BITS == 64 ? __clzll({0}) : __clz((UNSIGNED){0}) - (32 - BITS)",
    "popcnt": "__popcll((UNSIGNED){0})",
}
_BOOLEAN = {
    "add": "{0} || {1}",
    "multiply": "{0} && {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} != {1}",
    "not": "!{0}",
}
_ANY = {
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "clamp": "minimum(maximum({0}, {1}), {2})",
    "select": "{0} ? {1} : {2}",
}
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}

ELEMENTWISE = frozenset({*_FLOAT, *_INTEGER, *_ANY, "compare", "convert", "reduce_precision"})


class Literal(str):
    """A constant's C text, which remembers its value so that an index can be worked out early."""

    value: float


def c_type(element: str) -> str:
    if element not in _TYPES:
        raise Unsupported(f"it computes with numbers of the type {element}")
    return _TYPES[element][0]


def dtype_of(element: str) -> np.dtype:
    c_type(element)
    return np.dtype(_TYPES[element][1])


def bits_of(element: str) -> int:
    return 8 * dtype_of(element).itemsize


def number_text(value: float, element: str) -> str:
    """A constant that C can put in a table."""
    if element.startswith("f"):
        return f"{np.asarray(value, dtype_of(element)).view(f'uint{bits_of(element)}')}ull"
    return f"{int(value) % 2**64}ull"


def literal(value: float, element: str) -> Literal:
    text = number_text(value, element)
    if element.startswith("f"):
        constant = Literal(f"as<{c_type(element)}>(({c_type(f'ui{bits_of(element)}')}){text})")
    else:
        constant = Literal(f"(({c_type(element)}){text})")
    constant.value = value
    return constant


def arithmetic(name: str, element: str) -> str:
    """A format string for an operation that has no attributes, on operands of this type."""
    templates = _ANY | (_FLOAT if element.startswith("f") else _BOOLEAN if element == "i1" else _INTEGER)
    if name not in templates:
        raise Unsupported(f"it needs the operation {name} on numbers of the type {element}")
    bits = bits_of(element)
    template = templates[name].replace("WIDE", c_type(f"ui{max(bits, 32)}")).replace("BITS", str(bits))
    return template.replace("UNSIGNED", c_type(f"ui{bits}")).replace("SIGNED", c_type(f"i{bits}"))


def template(operation: Operation, source: str) -> str:
    """A format string for one entry of the result, where the first operand has the type `source`."""
    target = operation.types[0].element
    if operation.name == "compare":
        return _comparison(operation, source)
    if operation.name == "reduce_precision":
        exponent, mantissa = operation.integer("exponent_bits"), operation.integer("mantissa_bits")
        return f"narrow<{c_type(f'ui{bits_of(source)}')}, {exponent}, {mantissa}>({{0}})"
    if operation.name != "convert":
        return arithmetic(operation.name, source)
    if source.startswith("f") and dtype_of(target).kind in "iu":
        limits = np.iinfo(dtype_of(target))
        return f"saturate({{0}}, {literal(limits.min, target)}, {literal(limits.max, target)})"
    return "{0}"


def _comparison(operation: Operation, source: str) -> str:
    attributes = operation.attributes
    sign = _COMPARISONS[stablehlo.ComparisonDirectionAttr(attributes["comparison_direction"]).value]
    if "compare_type" in attributes and stablehlo.ComparisonTypeAttr(attributes["compare_type"]).value == "TOTALORDER":
        signed = c_type(f"i{bits_of(source)}")
        return f"in_total_order(as<{signed}>({{0}})) {sign} in_total_order(as<{signed}>({{1}}))"
    return f"{{0}} {sign} {{1}}"
