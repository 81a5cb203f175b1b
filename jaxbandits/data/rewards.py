"""A reward table from a file with a row for each round."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbandits.data import meanings
from jaxbandits.data.numbers import Missing, Notation, is_missing, is_number, read_numbers
from jaxbandits.data.sources import Document, Header, Source, Table, count_filled, opened
from jaxbandits.environments import RewardTable
from jaxbandits.frames import as_text, distinct_names, says_not_an_arm, says_row_number, says_time

# A column's kind shows in this many rows.
_SAMPLE = 1000
_UNIT = re.compile(r"\W+|\(.*\)|\[.*\]")


def read_rewards(
    path: Source,
    *,
    arms: Sequence[Any] | None = None,
    range: Sequence[float] | None = None,
    every_row: bool = False,
    missing: Missing = None,
    decimal: str | None = None,
    percent: bool | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | int | None = None,
) -> RewardTable:
    """A `RewardTable` from a table with a column for each arm, whose rows are played from the top.

    Args:
        path: A CSV file, which may be compressed; an Excel or Parquet file; or a DataFrame.
        arms: The columns to use; by default, all but those that label the rounds, such as "date".
        range: The least and greatest possible reward, as in `RewardTable`.
        every_row: Make every row a round, even if it looks like a total.
        missing: The number that an empty cell stands for, or "skip" to drop its row.
        decimal: "." or ",", where a number such as 1.200 could be read in two ways.
        percent: Whether the rewards are percentages; by default, if a header says so.
        encoding: The encoding of a text file.
        sheet: The sheet of a workbook that has several.

    Returns:
        A `RewardTable` whose arms are named after the columns.

    >>> from pathlib import Path
    >>> _ = Path("days.csv").write_text("day,a,b\\n1,0.5,0.25\\n2,0,1\\n")
    >>> read_rewards("days.csv").table.tolist()
    [[0.5, 0.25], [0.0, 1.0]]
    """
    notation = Notation(decimal, percent, missing)
    if isinstance(arms, str):
        raise TypeError(f"arms is {arms!r}; give a list of columns' names.")
    arms = [] if arms is None else list(arms)
    with opened(path, encoding, sheet, index=False) as document:
        named = (header for header in document.headers if all(map(header.find_columns, arms)))
        if not (header := next(named, None) if arms else _find_header(document)):
            raise document.create_header_error({"arms": arms}, "Give names from one row.")
        table = document.read_table(header)
        columns = sorted({i for arm in arms for i in header.find_columns(arm)}) or _arm_columns(table)
        table, values = read_numbers(table, columns, notation)
        if not every_row:
            table, values = meanings.drop_totals(table, [i for i in table.cells if i not in columns], values)
        names = [header.cells[i] for i in columns]
        if not arms and (is_odd := _unlike_rewards(values)).any():
            raise _not_an_arm(names[is_odd.argmax()])
        return RewardTable(values, range=range, names=distinct_names(names))


def _find_header(document: Document) -> Header:
    """The last row of words before the first row of numbers."""
    for header in document.headers:
        if not header.line:
            return header
        (corner, *rest), width = header.cells, count_filled(header.cells)
        if width < 2 or not header.below:
            continue
        # Details of an export, such as "Rows,2", have a wider row of words below them.
        is_title = any(count_filled(row) > width + (not corner) and not _count_figures(row) for row in header.below)
        if is_title or not any(map(is_number, header.below[0])):
            continue
        is_units = sum(bool(_UNIT.fullmatch(cell)) for cell in header.cells) > width / 2
        if is_units and not header.is_first:
            raise ValueError(f"Line {header.line} looks like a row of units; delete it.")
        # Numbers are names after a word such as "day", and where pandas wrote ",0,1".
        is_from_pandas = not corner and rest == list(map(str, np.arange(len(rest))))
        if _count_figures(header.cells) > 1 and not (is_from_pandas or says_not_an_arm(corner)):
            raise ValueError(
                f"Line {header.line} holds numbers where the arms' names should be; "
                "add a header of words, or list these names in arms=."
            )
        return header
    raise ValueError("No header with rows of numbers under it was found; give a column for each of at least two arms.")


def _count_figures(row: Sequence[str]) -> int:
    """The cells that are numbers, apart from "yes" and "no", which can name two arms."""
    return sum(is_number(cell) and cell.lower() not in ("yes", "no") for cell in row)


def _not_an_arm(name: str) -> ValueError:
    return ValueError(
        f"The column {name!r} does not look like an arm; name the arms' columns with arms=. "
        "For a column of arms and one of rewards, use read_log."
    )


def _arm_columns(table: Table) -> list[int]:
    """The columns that are neither empty nor sure to label the rounds. One in doubt is an error."""
    columns = []
    for column, name in enumerate(table.header.cells):
        cells = [cell for cell in map(as_text, table.cells[column].head(_SAMPLE)) if not is_missing(cell)]
        is_saved_index = says_row_number(name) or (column == 0 and not name and table.header.line > 0)
        is_empty = not name and not any(table.get_texts(column))
        is_text = bool(cells) and not any(map(is_number, cells))
        is_dated = table.cells[column].dtype.kind in "Mm"
        may_be_time = says_time(name) or name.lower() == "t"
        is_remark = is_text and not says_not_an_arm(name) and not re.search(r"\d", "".join(table.get_texts(column)))
        if is_saved_index or is_empty or is_dated or is_remark or (may_be_time and (is_text or _count_rounds(cells))):
            continue
        if is_text or says_not_an_arm(name) or (name == "t" and column == 0):
            raise _not_an_arm(name)
        columns.append(column)
    if not columns:
        raise ValueError(f"None of {table.header.cells!r:.200} looks like an arm; name the arms' columns with arms=.")
    return columns


def _count_rounds(cells: Sequence[str]) -> bool:
    """Whether the cells are rising whole numbers, apart from any such as "Total"."""
    digits = [cell.removesuffix(".0") for cell in cells if not meanings.SUMMARY.fullmatch(cell)]
    return bool(digits) and all(map(str.isdecimal, digits)) and bool((np.diff(np.array(digits, float)) > 0).all())


def _unlike_rewards(values: np.ndarray) -> np.ndarray:
    """For each column, whether its numbers could be times, identifiers or totals, whatever its header says."""
    rounds, arms = values.shape
    steps = np.diff(values, axis=0)
    counts_rows = (rounds > 2) & ((steps == 1).all(0) | (steps == -1).all(0))
    # Eight rewards fall in order by chance once in 20,000 times.
    is_ordered = ((steps >= 0).all(0) | (steps <= 0).all(0)) & ((steps != 0).sum(0) >= 7)
    is_whole = (values % 1 == 0).all(0)
    never_repeats = (np.diff(np.sort(values, axis=0), axis=0) != 0).all(0)
    is_serial = is_whole & never_repeats & (rounds >= 20)
    sizes = np.abs(values).max(0)
    # Beside arms that pay from 0 to 1, or far above all the others, a column measures something else.
    is_outsized = (arms > 2) & (sizes > (1 if np.median(sizes) <= 1 else 100 * np.median(sizes)))
    is_total = (arms > 2) & (rounds >= 8) & (sizes > 0) & np.isclose(2 * values, values.sum(1, keepdims=True)).all(0)
    # What most columns share says nothing about any of them.
    signs = np.stack([is_total, is_ordered, is_serial, is_outsized])
    return counts_rows | signs[signs.sum(1) <= arms / 2].any(0)
