"""The objective at fixed constants, on runs that the optimiser never sees."""

import numpy as np
from jax import Array

from jaxbandits.execution.pieces import POLICY_FAULTS
from jaxbandits.results.summary import half_width, mean_and_error
from jaxbandits.tuning import batches
from jaxbandits.tuning.estimators import Played
from jaxbandits.tuning.problems import Problems
from jaxbandits.tuning.result import Interval

_CONFIDENCE = 0.95
_PILOT_BATCHES = 4


def interval(samples: list[np.ndarray], weights: np.ndarray) -> Interval:
    """Of the weighted sum of the means of independent sets of samples."""
    means, errors = np.transpose([mean_and_error(x) for x in samples])
    mean = weights @ means
    half = half_width(np.linalg.norm(weights * errors), min(map(len, samples)), _CONFIDENCE)
    return Interval(float(mean), float(mean - half), float(mean + half))


class Evaluation:
    """Every vector of constants meets the same runs, so that differences are paired."""

    def __init__(self, problems: Problems, key: Array, most_batches: int) -> None:
        self.problems, self.key = problems, key
        width = batches.side_by_side(problems, most_batches)
        self._play = batches.from_the_host(problems.play, width, problems.backends[0])

    def pooled(self, vector: np.ndarray, count: int) -> list[Played]:
        """Each problem's runs out of so many batches, in shape [instances, runs]."""

        def join(x: np.ndarray, new_instances: bool) -> np.ndarray:
            return np.concatenate(list(x), 0 if new_instances else 1, dtype=float)

        played = zip(self.problems.each, self._play(count, self.key, vector), strict=True)
        return [Played(*(join(x, problem.draws_instances) for x in runs)) for problem, runs in played]

    def fails(self, vector: np.ndarray) -> bool:
        return any(np.isnan(played.cost).any() for played in self.pooled(vector, 1))

    def samples(self, vector: np.ndarray, count: int) -> list[np.ndarray]:
        """For each problem, independent numbers whose mean is its objective."""
        objective = self.problems.estimation.objective
        return [
            objective.losses(runs.cost).mean(1 if problem.draws_instances else 0)
            for problem, runs in zip(self.problems.each, self.pooled(vector, count), strict=True)
        ]

    def checked_samples(self, vector: np.ndarray, count: int) -> list[np.ndarray]:
        samples = self.samples(vector, count)
        if any(np.isnan(x).any() for x in samples):
            raise ValueError(f"The objective is NaN: a record was, or the policy {POLICY_FAULTS}.")
        return samples

    def scale_and_weights(self) -> tuple[float, np.ndarray]:
        """The problems' mean scale at the start, and weights under which each of them makes up an equal part of it."""
        played = self.pooled(self.problems.parameters.start, _PILOT_BATCHES)
        scales = np.array([runs.scale.mean() for runs in played])
        scales = np.where(scales > 0, scales, 1)
        return float(scales.mean()), scales.mean() / scales / len(scales)

    def with_implied_bounds(self) -> Problems:
        """Bound an undeclared number at 0 if the policy cannot play with its other sign, as under a root."""
        parameters = self.problems.parameters
        start = parameters.start
        low, high = np.full((2, len(start)), [[-np.inf], [np.inf]])
        is_single = np.concatenate([np.full(x.size, x.ndim == 0) for x in parameters.split(start).values()])
        for entry in np.flatnonzero(is_single & ~parameters.domain.declared & (start != 0)):
            if self.fails(np.where(np.arange(len(start)) == entry, -start, start)):
                (low if start[entry] > 0 else high)[entry] = 0
        return self.problems.within(low, high)
