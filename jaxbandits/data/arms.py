"""Arms from a table with a row for each."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.data import meanings
from jaxbandits.data.numbers import Missing, Notation, holds_numbers, is_number
from jaxbandits.data.sources import Document, Header, Source, Table, opened
from jaxbandits.environments import Bernoulli, FiniteSupport
from jaxbandits.frames import distinct_names, is_pandas, names_of, says_row_number, says_time

_RATING = re.compile(r"(?:ratings?|stars?)?[ _]?(-?\d+(?:[.,]\d+)?)[ _-]?(?:stars?|★|\*)?", re.IGNORECASE)


class _Layout(NamedTuple):
    """Which columns could hold what. `ratings` maps a column to its reward."""

    header: Header
    roles: dict[str, list[int]]
    ratings: dict[int, float]

    @property
    def needed(self) -> list[str]:
        """The roles that give the means. Counts win over ratings, and ratings over a rate."""
        for second in ("trials", "failures"):
            if "successes" in self.roles and second in self.roles:
                return ["successes", second]
        return ["rate"] if "rate" in self.roles and not self.ratings else []


def read_arms(
    path: Source,
    *,
    name: str | None = None,
    rate: str | None = None,
    successes: str | None = None,
    trials: str | None = None,
    failures: str | None = None,
    ratings: Mapping[Any, float] | None = None,
    every_row: bool = False,
    missing: Missing = None,
    decimal: str | None = None,
    percent: bool | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | int | None = None,
) -> Bernoulli | FiniteSupport:
    """Arms from a table with a row for each: a rate, successes and trials, or counts by rating.

    Rates and counts give `Bernoulli` arms with means successes / trials, and ratings give
    `FiniteSupport`. Usual headers are recognised, and the arguments name other columns.

    Args:
        path: A CSV file, which may be compressed; an Excel or Parquet file; a DataFrame; or a Series of rates.
        name: The column of the arms' names.
        rate: The column of success rates.
        successes: The column of successes, which goes with `trials` or `failures`.
        trials: The column of trials.
        failures: The column of failures.
        ratings: Each column of counts, with the reward that it counts.
        every_row: Make every row an arm, even if it looks like a total or like part of a log.
        missing: The number that an empty cell stands for, or "skip" to drop its row.
        decimal: "." or ",", where a number such as 1.200 could be read in two ways.
        percent: Whether the rates are percentages; by default, if the header says so.
        encoding: The encoding of a text file.
        sheet: The sheet of a workbook that has several.

    Returns:
        `Bernoulli` or `FiniteSupport` arms, in the order of the rows.

    >>> from pathlib import Path
    >>> _ = Path("ads.csv").write_text("Ad;Clicks;Impressions\\nred;30;1000\\nblue;10;500\\n")
    >>> arms = read_arms("ads.csv")
    >>> arms.names, arms.means.tolist()
    (('red', 'blue'), [0.03, 0.02])
    """
    notation = Notation(decimal, percent, missing)
    named = {"name": name, "rate": rate, "successes": successes, "trials": trials, "failures": failures}
    given = {role: column for role, column in named.items() if column is not None}
    with opened(_as_rates(path) if is_pandas(path, "Series") else path, encoding, sheet) as document:
        layout = _find_layout(document, given, ratings)
        header, needed = layout.header, layout.needed
        used = [meanings.get_only_column(header, layout.roles[role], role) for role in needed] or list(layout.ratings)
        table = document.read_table(header)
        if needed == ["rate"] and "rate" not in given:
            _refuse_p_values(table, layout, used[0])
        if not needed and ratings is None:
            _refuse_unread_rating(table, used)
        table, values = meanings.read_measures(table, used, notation, "trials" in given, counts=needed != ["rate"])
        if not every_row:
            _refuse_log(table, layout, used, values)
            table, values = meanings.drop_totals(table, [i for i in table.cells if i not in used], values)

        totals = np.ones(len(table)) if needed == ["rate"] else values[:, 1] if "trials" in needed else values.sum(1)
        if missing == "skip":
            table, values, totals = table.filter_rows(totals > 0), values[totals > 0], totals[totals > 0]
        table.require(totals > 0, 'has no observations; give missing="skip" to drop such rows')
        names, fractions = distinct_names(_find_labels(table, layout, used)) or None, values / totals[:, None]
        if not needed:
            return FiniteSupport(list(layout.ratings.values()), fractions, names=names)
        problem = "a rate outside 0 to 1; for percentages, give percent=True"
        is_valid = (fractions[:, 0] >= 0) & (fractions[:, 0] <= 1)
        table.require(is_valid, f"has {problem if needed == ['rate'] else 'more successes than trials'}")
        return Bernoulli(fractions[:, 0], names=names)


def _as_rates(series: Any) -> Any:
    frame = series.to_frame("rate (%)" if "%" in str(series.name) else "rate")
    names = names_of(series.index)
    return frame if names is None else frame.reset_index(drop=True).assign(name=names)


def _find_layout(document: Document, given: Mapping[str, str], ratings: Mapping[Any, float] | None) -> _Layout:
    """That of the row in which the most columns are recognised."""
    # A column that the user names decides the kind of table.
    excluded = {"rate"} if given.keys() - {"name"} else set()
    if "failures" in given:
        excluded.add("trials")
    if ratings is not None or "rate" in given:
        excluded = meanings.USUAL.keys() - {"name"}
    usual = {role: words for role, words in meanings.USUAL.items() if role not in excluded}

    layouts = []
    for header in (header for header in document.headers if all(map(header.find_columns, given.values()))):
        roles = meanings.find_roles(header, given, usual)
        found = {i: float(value) for name, value in (ratings or {}).items() for i in header.find_columns(name)}
        if len(found) == len(ratings or {}):
            layouts.append(_Layout(header, roles, found if excluded else _find_usual_ratings(header, "name" in roles)))
    if not (usable := [layout for layout in layouts if layout.needed or layout.ratings]):
        raise document.create_header_error(
            given,
            'Use headers such as "rate", or "clicks" and "impressions", or "1" to "5"; or name the columns with rate=, '
            "successes= and trials=, or ratings=. For a row an impression, use read_log.",
        )
    return max(usable, key=lambda layout: len(layout.roles) + len(layout.ratings))


def _find_usual_ratings(header: Header, has_names: bool) -> dict[int, float]:
    """The columns headed by evenly spaced small numbers, unless the row could as well be data."""
    matches = (_RATING.fullmatch(re.sub(r"\s*\(.*\)", "", cell)) for cell in header.cells)
    found = {i: float(match[1].replace(",", ".")) for i, match in enumerate(matches) if match}
    if len(found) < 2 or not header.is_first or max(found.values()) > 100:
        return {}
    steps = np.diff(sorted(found.values()))
    is_even = 0 < steps.min() <= 1 and np.allclose(steps, steps[0])
    has_other_numbers = any(cell[:1].isdigit() and i > 0 and i not in found for i, cell in enumerate(header.cells))
    is_labelled = has_names or len(found) > 2 or not all(is_number(header.cells[i]) for i in found)
    return found if is_even and is_labelled and not has_other_numbers else {}


def _refuse_p_values(table: Table, layout: _Layout, column: int) -> None:
    """Beside other figures, "p" is as likely a test's p-value, and "P(best)" is no rate."""
    name, skipped = table.header.cells[column], (column, *layout.roles.get("name", ()))
    others = [i for i, cell in enumerate(table.header.cells) if i not in skipped and cell and not says_row_number(cell)]
    is_ambiguous = meanings.normalise_header(name) in ("p", "probability")
    if is_ambiguous and (re.search(r"\((?!%\))", name) or any(holds_numbers(table, i) for i in others)):
        raise ValueError(
            f"The column {name!r} may hold p-values or other chances, and not rates. "
            f"Name the counts with successes= and trials=, or give rate={name!r}."
        )


def _refuse_unread_rating(table: Table, used: Sequence[int]) -> None:
    for column, name in enumerate(table.header.cells[1:], 1):
        is_adjacent = column in (min(used) - 1, max(used) + 1)
        if is_adjacent and table.get_texts(column)[0].isdigit() and not re.search("(?i)total|sum|count|id|year", name):
            raise ValueError(f"The column {name!r} may hold one more rating; name them with ratings=.")


def _refuse_log(table: Table, layout: _Layout, used: Sequence[int], values: np.ndarray) -> None:
    """A log has one trial in each row, or the same few names under many dates."""
    labels = _find_labels(table, layout, used)
    names_recur = 0 < len(set(labels)) <= len(labels) * 2 / 3
    if layout.needed == ["rate"]:
        one_trial_each = np.isin(values, (0, 1)).all() and (names_recur or len(table) > 20)
    else:
        one_trial_each = ((values[:, 1] if "trials" in layout.needed else values.sum(1)) <= 1).all()
    has_dates = any(says_time(cell) and table.cells[i].nunique() > 1 for i, cell in enumerate(table.header.cells))
    if len(table) > 2 and (one_trial_each or (names_recur and has_dates)):
        raise ValueError(
            f"This looks like a log, with a row for each {'impression' if one_trial_each else 'arm and date'}. "
            "Use read_log, which gathers each arm's rows, or give every_row=True to make each row an arm."
        )


def _find_labels(table: Table, layout: _Layout, used: Sequence[int]) -> list[str]:
    """The column of names, or else the first column of text that tells the most rows apart."""
    if "name" in layout.roles:
        return table.get_texts(layout.roles["name"][0])
    worded = [i for i in table.cells if i not in used and any(table.get_texts(i)) and not holds_numbers(table, i)]
    undated = [i for i in worded if not says_time(table.header.cells[i])]
    return max(map(table.get_texts, undated or worded), key=lambda labels: len(set(labels)), default=[])
