"""The counts, means and deviations of keep="statistics"."""

import numpy as np
import pytest

from jaxbandits.execution.cells import compute_cell_moments


@pytest.mark.parametrize("on_device", [False, True])
def test_moments_leave_out_nan_and_survive_a_large_mean(on_device):
    values = 1e11 + np.random.default_rng(0).normal(size=(2, 16))
    values[0, [0, 4, 5]] = np.nan
    counts, sums, deviations = compute_cell_moments(values, offset=2, count=12, runs=5, on_device=on_device)
    cells = np.split(values[:, :12], [3, 8], axis=1)
    np.testing.assert_array_equal(counts, [[2, 3], [3, 5], [4, 4]])
    np.testing.assert_allclose(sums / counts, [np.nanmean(cell, 1) for cell in cells], rtol=1e-15)
    np.testing.assert_allclose(deviations / counts, [np.nanvar(cell - 1e11, 1) for cell in cells], rtol=1e-6)
