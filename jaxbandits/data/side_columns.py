"""Ask about a log's other columns where their values could be trials, weights or propensities."""

import contextlib
import re
from collections.abc import Mapping, Sequence

import numpy as np

from jaxbandits.data.numbers import Notation, holds_numbers, read_numbers
from jaxbandits.data.sources import Table
from jaxbandits.frames import says_not_an_arm, says_row_number

SAMPLE_ROWS = 20_000
# With more rows than this, a label that never repeats shows that each row is one event.
_MIN_EVENT_ROWS = 100


def classify_columns(sample: Table, roles: Mapping[str, int]) -> tuple[list[int], list[int], list[int]]:
    """The columns without a role that could hold labels, counts and propensities, judged from a log's first rows."""
    headers = sample.header.cells
    cells = sample.cells.drop(columns=[i for i, name in enumerate(headers) if not name or says_row_number(name)])
    others = [column for column in cells if column not in roles.values()]
    # Some numbers name or date the rows, as those of a trace do.
    figures = [i for i in others if not says_not_an_arm(headers[i]) and headers[i] not in ("instance", "slot")]
    numbers = {i: _read(sample, i) for i in figures if holds_numbers(sample, i)}
    labels = [column for column in sample.cells if column not in (*roles.values(), *numbers)]
    has_ids = len(sample) > _MIN_EVENT_ROWS and any(cells[i].is_unique for i in others if i in labels)
    arms, rewards = sample.factorize(roles["arm"])[0], _read(sample, roles["reward"])
    is_binary = len(np.unique(rewards)) <= 2

    def may_be_count(column: int, x: np.ndarray) -> bool:
        if "weight" in headers[column].lower():
            return True
        if (x % 1).any():
            # Normalised weights have mean 1, and inverse propensities the number of arms.
            return np.isclose(x.mean(), [1, arms.max() + 1], rtol=0.1).any().item()
        # Rows of single events have identifiers, or with only two outcomes they repeat.
        if has_ids or (is_binary and cells.drop(columns=column).duplicated().any()):
            is_related = _differs_by_group(x, arms) or _differs_by_group(x, rewards > rewards.mean())
            return is_related and not (has_ids and is_binary)
        return True

    counts = [column for column, x in numbers.items() if (x >= 0).all() and may_be_count(column, x)]
    chances = [column for column, x in numbers.items() if ((x > 0) & (x <= 1)).all()]
    # A long log's identifiers take much memory, so they are not loaded.
    return [i for i in labels if len(sample.cells[i].unique()) < SAMPLE_ROWS / 2], counts, chances


def check_propensities(table: Table, columns: Sequence[int], codes: np.ndarray, values: np.ndarray) -> None:
    """Raise `ValueError` if a column could be each row's chance of showing its arm, and would change a mean."""
    for column in columns:
        name, x = table.header.cells[column], _read(table, column).clip(1e-9)
        # Each arm's inverse propensities sum to about the number of all trials.
        ratios = sum_by_arm(codes, values, 1 / x)[1] / sum_by_arm(codes, values, x**0)[1].sum()
        is_likely = np.mean((ratios > 0.5) & (ratios < 2)) >= 0.5 or re.search("(?i)propensit|pscore|prob", name)
        if is_likely and _changes_means(1 / x, codes, values):
            raise ValueError(
                f"If {name!r} is the chance that the row's arm was shown, the plain means are biased: give "
                f"propensity={name!r} to weight each row by its inverse. If it is the chance p of one of two arms, "
                "first replace it by 1 - p in the other arm's rows. Otherwise give propensity=False."
            )


def check_counts(table: Table, columns: Sequence[int], codes: np.ndarray, values: np.ndarray) -> None:
    """Raise `ValueError` if a column could be each row's trials, failures or weight, and would change a mean."""
    for column in columns:
        name, x, remedies = table.header.cells[column], _read(table, column), ""
        if values.shape[1] == 1 and not (x % 1).any() and (x > 1).any() and (values >= 0).all():
            remedies += f"If the rewards count successes, give trials={name!r} or failures={name!r}. "
        if x.any() and _changes_means(x, codes, values):
            remedies += f"If a row stands for {name!r} pulls, give weight={name!r}, and their mean as its reward. "
        if remedies:
            raise ValueError(f"{remedies}If each row is one pull, give trials=False.")


def sum_by_arm(codes: np.ndarray, values: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Each arm's weighted rewards and pulls. `values` holds each row's reward, and its trials unless they are 1."""
    return [np.bincount(codes, weights * x) for x in (values[:, 0], values[:, 1] if values.shape[1] == 2 else 1)]


def _read(table: Table, column: int) -> np.ndarray:
    """The column's numbers, as counts if the notation is ambiguous. Words become large integers, like counts."""
    for decimal in (None, ".", ","):
        with contextlib.suppress(ValueError):
            return read_numbers(table, [column], Notation(decimal, missing=1), counts=bool(decimal))[1][:, 0]
    return table.factorize(column)[0] + 2.0**40


def _differs_by_group(x: np.ndarray, groups: np.ndarray) -> bool:
    """The Kruskal-Wallis test at level 0.001. A constant passes, since it could be each row's trials."""
    import pandas as pd
    from scipy.special import chdtri

    ranks = pd.Series(x).rank()
    grouped = ranks.groupby(groups)
    return bool(len(x) * grouped.transform("mean").var() >= chdtri(grouped.ngroups - 1, 1e-3) * ranks.var())


def _changes_means(weights: np.ndarray, codes: np.ndarray, values: np.ndarray) -> bool:
    (paid, pulls), (weighted_paid, weighted_pulls) = (sum_by_arm(codes, values, w) for w in (weights**0, weights))
    return not np.allclose(paid * weighted_pulls, weighted_paid * pulls, atol=0)
