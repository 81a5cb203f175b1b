"""The least total of pulls that satisfies a constraint on each pair of arms, by a primal-dual interior-point method."""

from collections.abc import Callable

import numpy as np

# About 20 iterations suffice. Means within 1e-12 of each other can keep rounding errors above the tolerance.
_MAX_ITERATIONS = 200
_TOLERANCE = 1e-10
_DIFFERENCE_STEP = 1e-3

type Terms = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def minimise_pulls(compute_terms: Terms, row_count: int, column_count: int) -> float:
    """Minimise sum(x) + sum(y) subject to g(x[a], y[b]) >= 1 for each row a and column b.

    g is concave and homogeneous of degree 1. `compute_terms(x, y)` returns x dg/dx and y dg/dy, which sum to g, each
    in shape [rows, columns]. The variables are log x and log y, and the constraints log g = slack >= 0, so their
    scales do not matter. An iteration takes O(rows^2 columns) time, so `row_count` should be the smaller count.
    """
    weights = 1 / np.add(*compute_terms(np.ones(row_count), np.ones(column_count)))
    x, y = weights.max(1), weights.max(0)
    slacks, multipliers = np.ones_like(weights), weights
    least_total = np.inf
    for _ in range(_MAX_ITERATIONS):
        row_terms, column_terms = compute_terms(x, y)
        g, total = row_terms + column_terms, x.sum() + y.sum()
        # Dividing x and y by the least g makes any iterate feasible.
        least_total = min(least_total, total / g.min())
        duality_gap = (multipliers * slacks).sum()
        if duality_gap < _TOLERANCE * total and g.min() > 1 - _TOLERANCE:
            break

        # The gradient of log g is (p, q), and its Hessian is -curvature * [[1, -1], [-1, 1]].
        p, q = row_terms / g, column_terms / g
        perturbed = compute_terms(x * np.exp(_DIFFERENCE_STEP), y)
        curvature = multipliers * np.maximum(p - perturbed[0] / np.add(*perturbed), 0) / _DIFFERENCE_STEP
        barrier = 0.2 * max(duality_gap, _TOLERANCE * total) * weights / weights.sum()
        residuals, ratios = np.log(g) - slacks, multipliers / slacks
        targets = barrier / slacks - ratios * residuals
        dx, dy = _solve_bipartite(
            x + (curvature + ratios * p * p).sum(1),
            y + (curvature + ratios * q * q).sum(0),
            ratios * p * q - curvature,
            (targets * p).sum(1) - x,
            (targets * q).sum(0) - y,
        )
        d_slacks = p * dx[:, None] + q * dy + residuals
        d_multipliers = barrier / slacks - multipliers - ratios * d_slacks

        # The step keeps the slacks and multipliers positive, and changes no log x or log y by more than 1.
        largest_decrease = -min((d_slacks / slacks).min(), (d_multipliers / multipliers).min())
        step = 1 / max(1, largest_decrease / 0.95, np.abs(dx).max(), np.abs(dy).max())
        x, y = x * np.exp(step * dx), y * np.exp(step * dy)
        slacks, multipliers = slacks + step * d_slacks, multipliers + step * d_multipliers
    return least_total


def _solve_bipartite(
    a: np.ndarray, d: np.ndarray, b: np.ndarray, upper: np.ndarray, lower: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve [[diag(a), b], [b.T, diag(d)]] [u, v] = [upper, lower] by the Schur complement of diag(d)."""
    u = np.linalg.solve(np.diag(a) - (b / d) @ b.T, upper - b @ (lower / d))
    return u, (lower - u @ b) / d
