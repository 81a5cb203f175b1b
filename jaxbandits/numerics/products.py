"""Small products of vectors and matrices, written entry by entry.

A matrix product proper would round in a way that depends on the number of runs, and on a GPU to
fewer digits.
"""

import functools
import operator

from jax import Array

from jaxbandits.numerics.dispatch import operation


@operation
def weighted_sum(weights: Array, rows: Array) -> Array:
    """The sum over i of weights[i] * rows[i], where the two broadcast against each other."""
    return functools.reduce(operator.add, map(operator.mul, weights, rows))
