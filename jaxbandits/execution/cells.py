"""Sum a tile's lanes over the runs of each (policy, instance) cell, where the tile lies.

The lanes are on the last axis. The first `count` are summed, of which the first is run number `offset` of its cell.
Sums have 64 bits and a leading axis of cells, and leave out NaN.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _get_cell_starts(offset: int, count: int, runs: int) -> np.ndarray:
    return np.maximum(np.arange(-offset, count, runs), 0)


def cell_sums(array: Array, offset: int, count: int, runs: int, *, on_device: bool) -> np.ndarray:
    """The sum of each cell's lanes."""
    starts = _get_cell_starts(offset, count, runs)
    if on_device:
        with jax.enable_x64(True):
            return np.asarray(_sums_on_device(array, offset, count, runs))[: len(starts)]
    values = np.asarray(array)[..., :count]
    if values.dtype.kind != "i":
        values = np.where(np.isnan(values), 0, values.astype(np.float64))
    return np.moveaxis(np.add.reduceat(values, starts, -1, np.dtype(values.dtype.kind + "8")), -1, 0)


def compute_cell_moments(array: Array, offset: int, count: int, runs: int, *, on_device: bool) -> list[np.ndarray]:
    """Each cell's number of values, their sum, and the sum of their squared deviations from the cell's mean.

    A variance from sums of plain squares would be lost to rounding where the mean is far from 0.
    """
    starts = _get_cell_starts(offset, count, runs)
    if on_device:
        with jax.enable_x64(True):
            return [np.asarray(x)[: len(starts)] for x in _compute_moments_on_device(array, offset, count, runs)]
    values = np.asarray(array)[..., :count].astype(np.float64)
    is_missing = np.isnan(values)
    values[is_missing] = 0
    counts, sums = np.add.reduceat(~is_missing, starts, -1, np.int32), np.add.reduceat(values, starts, -1)
    values -= np.repeat(sums / np.maximum(counts, 1), np.diff(starts, append=count), -1)
    values[is_missing] = 0
    return [np.moveaxis(x, -1, 0) for x in (counts, sums, np.add.reduceat(np.square(values), starts, -1))]


def _gather_cells(array: Array, offset: Array, count: Array, runs: int, dtype: str) -> tuple[Array, Array]:
    """The lanes in shape [..., cells, runs], and whether each entry is in its cell and not NaN.

    A gather and a plain sum add in a fixed order, which a scatter on a GPU would not.
    """
    width = array.shape[-1]
    edges = jnp.clip(jnp.arange(-(-width // runs) + 2) * runs - offset.astype(int), 0, count.astype(int))
    lanes = edges[:-1, None] + jnp.arange(min(runs, width))[None]
    values = array.at[..., lanes].get(mode="clip").astype(dtype)
    return values, jnp.broadcast_to(lanes < edges[1:, None], values.shape) & ~jnp.isnan(values)


@functools.partial(jax.jit, static_argnums=3)
def _sums_on_device(array: Array, offset: Array, count: Array, runs: int) -> Array:
    values, is_valid = _gather_cells(array, offset, count, runs, "i8" if array.dtype.kind == "i" else "f8")
    return jnp.moveaxis(jnp.where(is_valid, values, 0).sum(-1), -1, 0)


@functools.partial(jax.jit, static_argnums=3)
def _compute_moments_on_device(array: Array, offset: Array, count: Array, runs: int) -> list[Array]:
    values, is_valid = _gather_cells(array, offset, count, runs, "f8")
    counts, sums = is_valid.sum(-1, "f8"), jnp.where(is_valid, values, 0).sum(-1)
    deviations = jnp.where(is_valid, values - (sums / counts)[..., None], 0)
    return [jnp.moveaxis(x, -1, 0) for x in (counts, sums, jnp.square(deviations).sum(-1))]
