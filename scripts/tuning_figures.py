"""The figures in docs/tuning.md that `jaxbandits reproduce tuning` does not give: `cost` or `estimators`."""

import sys
import time

import jax
import numpy as np

import jaxbandits as jb


def cost() -> None:
    """CPU nanoseconds a round, the least of three tries after one that compiles."""
    runs, horizon = 2048, 1000
    for arms, choose in (2, 1), (5, 2), (10, 1), (100, 10):
        environment = jb.Bernoulli(np.random.default_rng(0).random((runs, arms)))
        for policy in jb.KLCUCB(), jb.LearnedIndex():
            seconds = []
            for _ in range(4):
                began = time.process_time()
                jb.simulate(environment, policy, horizon=horizon, runs=1, choose=choose, times=horizon, progress=False)
                seconds.append(time.process_time() - began)
            print(f"{arms} arms, choose {choose}, {policy.name}: {min(seconds[1:]) / runs / horizon * 1e9:.0f} ns")


def estimators() -> None:
    """Each estimator's mean, standard error and deviation a run, for d(regret)/d(eta) of EXP3."""
    arms, runs = jb.Bernoulli([0.7, 0.6, 0.5, 0.3, 0.2]), 2048
    for estimator, width in [("score", None), ("pairs", 0.07), ("pairs", 0.5), ("directions", 0.15)]:

        def regret(eta: float, key: jax.Array, estimator: str = estimator, width: float | None = width) -> jax.Array:
            return jb.expected_regret(
                jb.EXP3(eta), arms, key, horizon=1000, runs=runs, estimator=estimator, width=width
            )

        gradient = jax.jit(jax.grad(regret))
        found = np.array([gradient(0.005, key) for key in jax.random.split(jax.random.key(0), 64)])
        print(
            f"{estimator} {width}: {found.mean():.0f} +- {found.std(ddof=1) / 8:.0f}, "
            f"{found.std(ddof=1) * runs**0.5:.0f} a run"
        )


if __name__ == "__main__":
    {"cost": cost, "estimators": estimators}[sys.argv[1]]()
