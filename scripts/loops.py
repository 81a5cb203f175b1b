"""Plain compiled loops for cascades and LinUCB, one run and one round at a time in float64, as in `baseline.py`."""

import math

import numpy as np
from baseline import jit, kl_upper

CASCADE_POLICIES = ("ucb1", "klcucb", "thompson")


@jit
def cascade(policy: int, means: np.ndarray, shown: int, horizon: int) -> float:
    """One run's regret. `policy` is a position in CASCADE_POLICIES."""
    arms = len(means)
    wins, pulls, bounds, scores = np.zeros(arms), np.zeros(arms), np.ones(arms), np.zeros(arms)
    least_miss, regret = np.prod(np.sort(1 - means)[:shown]), 0.0
    for t in range(horizon):
        budget = math.log(max(t, 3))
        for arm in range(arms):
            if policy == 2:
                scores[arm] = np.random.beta(1 + wins[arm], 1 + pulls[arm] - wins[arm])
            elif pulls[arm] == 0:
                scores[arm] = math.inf
            elif policy == 0:
                scores[arm] = wins[arm] / pulls[arm] + math.sqrt(2 * budget / pulls[arm])
            else:
                scores[arm] = bounds[arm] = kl_upper(wins[arm] / pulls[arm], budget / pulls[arm], bounds[arm])
        miss, clicked = 1.0, False
        for _ in range(shown):
            arm = np.argmax(scores)
            scores[arm] = -1
            miss *= 1 - means[arm]
            if not clicked:
                clicked = np.random.random() < means[arm]
                pulls[arm] += 1
                wins[arm] += clicked
        regret += miss - least_miss
    return regret


@jit
def linucb(theta: np.ndarray, features: np.ndarray, horizon: int) -> float:
    """One run's regret, with Sherman and Morrison's update of the inverse."""
    (arms, dimensions), regret = features.shape, 0.0
    inverse, estimate, direction = np.eye(dimensions), np.zeros(dimensions), np.zeros(dimensions)
    means = (features * theta).sum(1)
    best_mean = means.max()
    for _ in range(horizon):
        chosen, best = 0, -math.inf
        for arm in range(arms):
            # The inverse is symmetric, so adding up its rows gives a loop that the compiler vectorises.
            direction[:] = 0
            for i in range(dimensions):
                for j in range(dimensions):
                    direction[j] += inverse[i, j] * features[arm, i]
            mean = variance = 0.0
            for i in range(dimensions):
                mean += features[arm, i] * estimate[i]
                variance += features[arm, i] * direction[i]
            if mean + math.sqrt(variance) > best:
                chosen, best = arm, mean + math.sqrt(variance)
        error, variance = means[chosen] + np.random.normal(), 1.0
        direction[:] = 0
        for i in range(dimensions):
            error -= features[chosen, i] * estimate[i]
            for j in range(dimensions):
                direction[j] += inverse[i, j] * features[chosen, i]
        for i in range(dimensions):
            variance += features[chosen, i] * direction[i]
        for i in range(dimensions):
            gain = direction[i] / variance
            estimate[i] += gain * error
            for j in range(dimensions):
                inverse[i, j] -= gain * direction[j]
        regret += best_mean - means[chosen]
    return regret
