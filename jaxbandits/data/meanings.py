"""What headers and summary rows mean, for all the readers."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbandits.data.numbers import Notation, is_number, read_numbers
from jaxbandits.data.sources import Header, Table

USUAL = {
    "name": "name arm item variant title label book product ad armname itemname itemid armid id",
    "rate": "rate mean means p probability ctr clickrate clickthroughrate conversionrate successrate",
    "successes": "successes success clicks conversions wins hits",
    "trials": "trials impressions views visits visitors pulls n attempts",
    "failures": "failures losses misses",
}
_TOTAL = re.compile(r"(grand |sub[ -]?)?totals?( ?:.*| - .*)?", re.IGNORECASE)
_CERTAIN_TOTAL = re.compile(r"(grand |sub[ -]?)totals?|totals?: .+", re.IGNORECASE)
SUMMARY = re.compile(rf"{_TOTAL.pattern}|(sum|average|mean|overall|all):?", re.IGNORECASE)
_REMEDY = "delete it, or give every_row=True to keep it"
_OTHER_UNITS = re.compile(r"\((?!%\)).*(\d|thousand|million|mille|\b[km]\b).*\)", re.IGNORECASE)


def normalise_header(cell: str) -> str:
    """A header without its letter case, punctuation and units."""
    return re.sub(r"\(.*\)|percent|[\W_]", "", cell.lower())


def match_columns(header: Header, words: str, taken: Collection[int] = ()) -> list[int]:
    """The columns whose header is one of the words, in the order of the words."""
    keys = list(map(normalise_header, header.cells))
    return [i for word in words.split() for i, key in enumerate(keys) if key == word and i not in taken]


def find_roles(header: Header, given: Mapping[str, Any], usual: Mapping[str, str]) -> dict[str, list[int]]:
    """Each role's candidate columns, by its given name, else its own, else its usual ones; {} if a name is absent."""
    roles = {role: header.find_columns(name) for role, name in given.items()}
    taken = [column for columns in roles.values() for column in columns]
    for role in usual.keys() - given.keys():
        if columns := match_columns(header, role, taken) or match_columns(header, usual[role], taken):
            roles[role] = columns
    return roles if all(roles.values()) else {}


def get_only_column(header: Header, columns: Sequence[int], role: str) -> int:
    if len(columns) > 1:
        names = [header.cells[i] for i in columns]
        remedy = f"name one with {role}=" if len(set(names)) > 1 else "rename or delete all but one"
        raise ValueError(f"Each of {names} could hold the {role}; {remedy}.")
    return columns[0]


def read_measures(
    table: Table, columns: Sequence[int], notation: Notation, has_named_trials: bool, *, counts: bool = True
) -> tuple[Table, np.ndarray]:
    """`read_numbers` for rates or counts, which asks about other units, and about trials that may be row numbers."""
    headers = [table.header.cells[i] for i in columns]
    for header in filter(_OTHER_UNITS.search, headers):
        raise ValueError(f"The column {header!r} may be in other units; convert it, and drop the brackets.")
    table, values = read_numbers(table, columns, notation, counts=counts)
    if not has_named_trials and headers[-1].lower() == "n" and len(table) > 2 and (np.diff(values[:, -1]) == 1).all():
        raise ValueError("The column 'n' may only number the rows; delete it, or name the trials with trials=.")
    return table, values


def drop_totals(table: Table, label_columns: Sequence[int], values: np.ndarray) -> tuple[Table, np.ndarray]:
    """Drop the rows that are certainly totals. A row that may be one raises `ValueError`."""
    is_total, is_certain, is_summary = np.zeros((3, len(table)), bool)
    is_first = True
    for column in (column for column in label_columns if table.cells[column].dtype.kind == "O"):
        codes, texts = table.factorize(column)
        # A spreadsheet labels the subtotal of "red" as "red Total".
        subtotals = {f"{text} total".lower() for text in texts}
        is_total |= np.array([bool(_TOTAL.fullmatch(text)) or text.lower() in subtotals for text in texts])[codes]
        # The first column of text holds names, which can be anything. One such as "all" recurs in a log.
        if is_first and any(text and not is_number(text) for text in texts):
            is_summary |= ((np.bincount(codes) == 1) & [bool(SUMMARY.fullmatch(text)) for text in texts])[codes]
            is_first = False
        else:
            is_certain |= np.array([bool(_CERTAIN_TOTAL.fullmatch(text)) for text in texts])[codes]
    is_summary |= is_total
    # A single column may add up by chance, unless the label says "total".
    adds_up = np.isclose(values[is_summary], values[~is_summary].sum(0), rtol=1e-9, atol=0).all(1)
    is_certain[is_summary] |= adds_up & (is_total[is_summary] | (values.shape[1] > 1))
    table.require(is_certain | ~is_summary, f"looks like a summary row; {_REMEDY}")
    table, values = table.filter_rows(~is_certain), values[~is_certain]

    # A first or last row may sum up the rest under any label, or none. Few or small numbers can do so by chance.
    for row in (0, len(table) - 1) if len(table) > 2 and np.count_nonzero(values) > 2 else ():
        is_other = np.arange(len(table)) != row
        if np.allclose(2 * values[row], values.sum(0), rtol=1e-9, atol=0):
            if label_columns and np.array_equal(list(map(bool, table.get_texts(label_columns[0]))), is_other):
                return table.filter_rows(is_other), values[is_other]
            may_be_chance = values[row].max() < 20 or values.size < 5
            table.require(is_other | may_be_chance, f"is the sum of the other rows; {_REMEDY}")
    return table, values
