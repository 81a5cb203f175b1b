"""Regret against the independent simulator's table, at the papers' horizons."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_mean, final

import jaxbandits as jb

pytestmark = pytest.mark.slow

TABLE = pd.read_csv(Path(__file__).parent / "data" / "reference_regret.csv")
POLICIES = {
    "thompson": lambda _: jb.Thompson(),
    "klcucb": jb.KLCUCB,
    "escb": jb.ESCB,
    "ucb1": lambda _: jb.UCB1(),
    "moss": lambda _: jb.MOSS(),
    "exp3": lambda _: jb.EXP3(),
    "inf": jb.INF,
}


@pytest.mark.parametrize(
    "row", list(TABLE.itertuples()), ids=lambda row: f"{row.policy}{row.c}-{row.choose}-{row.pull}"
)
@pytest.mark.exhaustive(but=["klcucb0-2-2", "thompson0-2-2", "moss*", "exp3*"])
def test_regret_is_within_sampling_error(row):
    arms, runs = jb.Bernoulli(np.array(row.means.split(), float)), 128 if row.policy == "escb" else 256
    result = jb.simulate(
        arms, POLICIES[row.policy](row.c), horizon=row.horizon, runs=runs, choose=row.choose, pull=row.pull
    )
    assert_mean(final(result)[0], row.mean, row.stderr)
