"""Arms from a log, in which each arm has many rows."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxbandits.checks import as_floats
from jaxbandits.data import meanings
from jaxbandits.data import side_columns as side
from jaxbandits.data.numbers import Missing, Notation, is_missing, read_numbers, resolve_missing
from jaxbandits.data.side_columns import SAMPLE_ROWS
from jaxbandits.data.sources import Document, Header, Source, Table, opened
from jaxbandits.environments import Bernoulli, FiniteSupport, Resampled
from jaxbandits.environments.base import MOST_ARMS
from jaxbandits.frames import as_text, is_pandas

_SUCCESSES = meanings.USUAL["successes"]
_USUAL = {
    "arm": "variant variation action item itemid armid armname ad page group treatment version banner headline product",
    "reward": f"rewards click clicked conversion converted bought purchased revenue outcome {_SUCCESSES}",
    "trials": f"{meanings.USUAL['trials']} users sessions",
    "failures": meanings.USUAL["failures"],
}
_ROLES = (*_USUAL, "weight", "propensity")
_OUTCOMES_REMEDY = (
    'give each word its reward, as in outcomes={"died": 0, "improved": 1}. If a click has a row beside its view\'s, '
    'give successes and trials: outcomes={"view": (0, 1), "click": (1, 0)}'
)
_MAX_WEIGHTED_REWARDS = 10_000

type Outcomes = Mapping[Any, float | Sequence[float]]


def read_log(
    source: Source,
    *,
    arm: str | None = None,
    reward: str | None = None,
    trials: str | Literal[False] | None = None,
    failures: str | None = None,
    weight: str | None = None,
    propensity: str | Literal[False] | None = None,
    outcomes: Outcomes | None = None,
    range: Sequence[float] | None = None,
    every_row: bool = False,
    missing: Missing = None,
    decimal: str | None = None,
    percent: bool | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | int | None = None,
) -> Bernoulli | Resampled | FiniteSupport:
    """Arms from a log with a row for each impression, or for each arm and day.

    Rewards of 0 and 1 give `Bernoulli` arms, and so do successes beside a column of trials: an
    arm's mean is its successes / its trials. Any other rewards give `Resampled`, in which a pull
    pays one of that arm's rows at random, or `FiniteSupport` if the rows have weights. The arms are sorted by name.

    Args:
        source: A CSV file, which may be compressed; an Excel or Parquet file; a DataFrame; or a Series of rewards whose
            index holds the arms.
        arm: The column that says which arm was shown.
        reward: The column of rewards, or of successes.
        trials: The column of each row's trials, or False if a row is one pull whatever else it holds.
        failures: The column of each row's failures, in place of `trials`.
        weight: The column that says for how many pulls each row stands.
        propensity: The column of the chance that each row's arm was shown, by whose inverse the rows are weighted; or
            False if no column is that.
        outcomes: The reward of each word in the column of rewards, or its successes and trials as a pair.
        range: The least and greatest possible reward, as in `Resampled`.
        every_row: Keep rows that look like totals.
        missing: The number that an empty reward stands for, or "skip" to drop rows without a reward or an arm.
        decimal: "." or ",", where a number such as 1.200 could be read in two ways.
        percent: Whether the rewards are percentages; by default, if the header says so.
        encoding: The encoding of a text file.
        sheet: The sheet of a workbook that has several.

    Returns:
        `Bernoulli`, `Resampled` or `FiniteSupport` arms, with their names.

    >>> from pathlib import Path
    >>> _ = Path("visits.csv").write_text("user,page,bought\\n7,old,0\\n3,new,1\\n9,new,0\\n")
    >>> arms = read_log("visits.csv", arm="page", reward="bought")
    >>> arms.names, arms.means.tolist()
    (('new', 'old'), [0.5, 0.0])
    """
    notation = Notation(decimal, percent, missing)
    named = dict(zip(_ROLES, (arm, reward, trials, failures, weight, propensity), strict=True))
    has_no_named_counts = trials is None and failures is None
    with opened(source, encoding, sheet) as document:
        if is_pandas(source, "Series") and len(document.headers[0].cells) == 2:
            header, columns = document.headers[0], {"arm": 0, "reward": 1}
        else:
            header, columns = _find_columns(document, named, has_no_named_counts and not outcomes)
        labels, possible_counts, chances = side.classify_columns(document.read_table(header, (), SAMPLE_ROWS), columns)
        table = document.read_table(header, sorted({*columns.values(), *labels, *possible_counts, *chances}))

        if counts := [columns[role] for role in ("trials", "failures") if role in columns]:
            table, values = meanings.read_measures(table, [columns["reward"], *counts], notation, trials is not None)
            values = values.cumsum(1) if "failures" in columns else values
        else:
            table, values = _read_outcomes(table, columns["reward"], outcomes, notation)
        if not every_row:
            table, values = meanings.drop_totals(table, [columns["arm"], *labels], values)
        codes, names = _encode_arms(table, columns["arm"])
        has_arm = np.array([bool(name.strip("-")) for name in names])[codes]
        table.require(has_arm | (missing == "skip"), 'has no arm; fill it in, or give missing="skip" to drop such rows')
        table, codes, values = table.filter_rows(has_arm), codes[has_arm], values[has_arm]

        if propensity is None:
            side.check_propensities(table, chances, codes, values)
        # Beside rewards of only 0 and 1, a column with a usual header for trials may be a frequency table's weights.
        if has_no_named_counts and weight is None and (not counts or np.isin(values[:, 0], (0, 1)).all()):
            side.check_counts(table, counts or possible_counts, codes, values[:, :1] if counts else values)
        weights = _read_weights(table, columns, notation)
        # The cells of a long log take more memory than all that follows.
        del table
        return _create_arms(codes, names, values, weights, range)


def _find_columns(document: Document, named: Mapping[str, Any], infer_counts: bool) -> tuple[Header, dict[str, int]]:
    """The first row with columns for the arm and the reward, and the column of each role that is used."""
    given = {role: name for role, name in named.items() if name is not None and name is not False}
    for header in document.headers:
        if (roles := meanings.find_roles(header, given, _USUAL)).keys() >= {"arm", "reward"}:
            break
    else:
        raise document.create_header_error(given, "Name columns from it, with at least arm= and reward=.")
    # A column of trials or failures that is not named goes only with rewards whose header says successes.
    says_successes = roles["reward"][0] in meanings.match_columns(header, _SUCCESSES)
    inferred = [role for role in ("trials", "failures") if role in roles and says_successes and infer_counts][:1]
    used = ("arm", "reward", *given, *inferred)
    columns = {role: meanings.get_only_column(header, roles[role], role) for role in used}
    if len(set(columns.values())) < len(columns) or given.keys() >= {"trials", "failures"}:
        raise ValueError(f"The arguments are {given}; give each a different column, and not both trials and failures.")
    return header, columns


def _read_outcomes(
    table: Table, column: int, outcomes: Outcomes | None, notation: Notation
) -> tuple[Table, np.ndarray]:
    """The table, with a column of rewards, or with two of successes and trials."""
    if not outcomes:
        return read_numbers(table, [column], dataclasses.replace(notation, text_remedy=_OUTCOMES_REMEDY))
    codes, words = table.factorize(column)
    index_of = {as_text(word).casefold(): i for i, word in enumerate(outcomes)}
    indices = np.array([index_of.get(word.casefold(), -1) for word in words])
    table.require(((indices >= 0) | list(map(is_missing, words)))[codes], _OUTCOMES_REMEDY, column)
    rewards = as_floats("outcomes", list(outcomes.values())).reshape(len(outcomes), -1)
    values = np.where(indices[:, None] >= 0, rewards[indices], np.nan)[codes]
    return resolve_missing(table, [column], values, notation.missing)


def _read_weights(table: Table, columns: Mapping[str, int], notation: Notation) -> np.ndarray:
    """Each row's weight divided by its propensity. A row that is skipped for lack of either has weight 0."""
    weights, skip = np.ones(len(table)), notation.missing == "skip"
    notation = Notation(notation.decimal, missing=0 if skip else notation.missing)
    for role in columns.keys() & {"weight", "propensity"}:
        x = read_numbers(table, [columns[role]], notation)[1][:, 0]
        table.require(x >= 0, f"has a negative {role}")
        table.require(((x > 0) | skip) & (x <= 1) | (role == "weight"), "has a propensity outside (0, 1]")
        weights *= x if role == "weight" else 1 / np.where(x > 0, x, np.inf)
    return weights


def _create_arms(
    codes: np.ndarray, names: list[str], values: np.ndarray, weights: np.ndarray, range: Sequence[float] | None
) -> Bernoulli | Resampled | FiniteSupport:
    rewards, has_trials = values[:, 0], values.shape[1] == 2
    paid, pulls = side.sum_by_arm(codes, values, weights)
    # A click may be dated after its impression, so only an arm's totals must agree.
    for name in itertools.compress(names, has_trials & (paid > pulls)):
        raise ValueError(f"The arm {name!r} has more successes than trials; check reward= and trials=.")
    if not (is_present := pulls > 0).any():
        raise ValueError("No row has both an arm and an observation.")
    names = list(itertools.compress(names, is_present))
    if has_trials or (np.isin(rewards, (0, 1)).all() and (range is None or tuple(range) == (0, 1))):
        return Bernoulli(paid[is_present] / pulls[is_present], names=names)
    if (weights == 1).all():
        by_arm = np.split(rewards[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
        return Resampled([samples for samples in by_arm if len(samples)], range=range, names=names)
    distinct, indices = np.unique(rewards, return_inverse=True)
    if len(distinct) > _MAX_WEIGHTED_REWARDS:
        raise ValueError(f"Weighted rows may have {_MAX_WEIGHTED_REWARDS:,} different rewards; round these.")
    masses = np.zeros((len(pulls), len(distinct)))
    np.add.at(masses, (codes, indices), weights)
    return FiniteSupport(distinct, masses[is_present] / pulls[is_present, None], range=range, names=names)


def _encode_arms(table: Table, column: int) -> tuple[np.ndarray, list[str]]:
    """Each row's index among the arms' names, and those names. A categorical column keeps its own order."""
    codes, texts = table.factorize(column)
    if len(texts) > MOST_ARMS or len(texts) == len(table) > 100:
        raise ValueError(
            f"The column {table.header.cells[column]!r} has {len(texts):,} different entries in {len(table):,} rows. "
            "Name the column of arms with arm=, or use read_arms for a row an arm."
        )
    # Labels that differ only in spaces or in type, as "3 " and "3.0" do, are one arm.
    texts = [" ".join(text.split()) for text in texts]
    merged = {f"{text}.0": text for text in texts if text.isdecimal()}
    texts = [merged.get(text, text) for text in texts]
    names = list(dict.fromkeys(texts))
    if table.cells[column].dtype != "category":
        # "item 2" comes before "item 10".
        names.sort(key=lambda name: [int(x) if x.isdecimal() else x for x in re.split(r"(\d+)", name)])
    index_of = {name: i for i, name in enumerate(names)}
    return np.array([index_of[text] for text in texts], np.int32)[codes], names
