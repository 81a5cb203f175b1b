"""Numbers from cells as a person or a spreadsheet wrote them."""

import dataclasses
import itertools
import numbers
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jaxbandits.data.sources import Table
from jaxbandits.frames import as_text

Missing = float | Literal["skip"] | None

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
_CURRENCIES = "$€£¥₹"
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPING = re.compile(r"(?<=\d)[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}\b)")
_NUMBER = re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
# For each decimal mark, the translation to the notation of `_NUMBER`.
_TO_POINT = {".": {}, ",": str.maketrans(".,", ",.")}


def _strip_symbols(cell: str) -> str:
    """Without a percent or currency sign, or the spaces and apostrophes that group thousands."""
    cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").strip()
    cell = re.sub(rf"^([+-]?)[{_CURRENCIES}] ?| ?[{_CURRENCIES}%]$", r"\1", cell)
    return _GROUPING.sub("", cell)


def is_number(cell: str) -> bool:
    return cell.lower() in _TRUTH or any(
        _NUMBER.fullmatch(_strip_symbols(cell).translate(x)) for x in _TO_POINT.values()
    )


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def holds_numbers(table: Table, column: int) -> bool:
    """Whether the column has numbers and nothing else, among its first 1,000 different cells."""
    filled = [cell for cell in map(as_text, table.cells[column].unique()[:1000]) if not is_missing(cell)]
    return bool(filled) and all(map(is_number, filled))


@dataclasses.dataclass(frozen=True)
class Notation:
    """The arguments that settle how numbers are written. None leaves it to the table, or asks."""

    decimal: str | None = None
    percent: bool | None = None
    missing: Missing = None
    text_remedy: str = "delete the row"

    def __post_init__(self) -> None:
        if self.decimal not in (None, *_TO_POINT):
            raise ValueError(f'decimal is {self.decimal!r}; give "." or ",".')
        is_finite = isinstance(self.missing, numbers.Real) and np.isfinite(float(self.missing))
        if self.missing not in (None, "skip") and not is_finite:
            raise ValueError(f'missing is {self.missing!r}; give a number such as 0, or "skip".')


def read_numbers(
    table: Table, columns: Sequence[int], notation: Notation, *, counts: bool = False
) -> tuple[Table, np.ndarray]:
    """The rows that are not skipped, and their numbers in shape [rows, columns]."""
    decimal = notation.decimal or _find_decimal_mark(table, columns, counts)
    values = np.stack([_read_column(table, column, decimal, notation, counts) for column in columns], 1)
    return resolve_missing(table, columns, values, notation.missing)


def resolve_missing(
    table: Table, columns: Sequence[int], values: np.ndarray, missing: Missing
) -> tuple[Table, np.ndarray]:
    """Drop the rows that have a NaN, fill it in or raise `ValueError`, as `missing` says."""
    is_known = ~np.isnan(values)
    if missing == "skip":
        return table.filter_rows(is_known.all(1)), values[is_known.all(1)]
    if missing is not None:
        return table, np.where(is_known, values, missing)
    remedies = 'missing=0 counts it as 0, and missing="skip" drops its whole row, with any trials in it'
    for column, valid in zip(columns, is_known.T, strict=False):
        table.require(valid, remedies, column)
    return table, values


def _find_decimal_mark(table: Table, columns: Sequence[int], counts: bool) -> str:
    """From the first cell that only one mark can read; failing that, from what the numbers must be."""
    ambiguous, is_grouped = None, False
    # The first rows usually settle the matter.
    for row_count, column in itertools.product((1000, None), columns):
        for cell in table.cells[column].iloc[:row_count].unique() if table.cells[column].dtype.kind == "O" else ():
            bare = _strip_symbols(cell) if isinstance(cell, str) else ""
            fitting = [mark for mark in _TO_POINT if _NUMBER.fullmatch(bare.translate(_TO_POINT[mark]))]
            if len(fitting) == 1:
                return fitting[0]
            if _AMBIGUOUS.fullmatch(bare):
                ambiguous = ambiguous or (column, cell)
            # A count has no decimals if it is beside a plain integer, or if they would leave a fraction.
            is_grouped |= bare[-1:].isdigit() and not re.search(r"[.,]000$", bare)
    if ambiguous is None:
        return "."
    column, cell = ambiguous
    point_among_commas = table.header.separator == "," and "." in cell
    if counts and not point_among_commas and (is_grouped or table.header.separator == ","):
        return "," if "." in cell else "."
    if counts or not point_among_commas:
        remedy = 'it may have decimals or thousands, so give the decimal mark: decimal="." or ","'
        table.require(~table.cells[column].isin([cell]).to_numpy(), remedy, column)
    return "."


def _read_column(table: Table, column: int, decimal: str, notation: Notation, counts: bool) -> np.ndarray:
    """A column's numbers, with NaN for the missing. A percent sign in a cell or the header divides by 100."""
    header = table.header.cells[column]
    in_percent = notation.percent
    if in_percent is None or counts:
        in_percent = "%" in header or "percent" in header.lower()
    if in_percent and counts:
        raise ValueError(f"The column {header!r} holds percentages; give counts, or give it to read_arms as rate=.")
    values, has_sign = _parse_column(table, column, decimal)
    remedy = f"give a finite number with {decimal!r} for decimals, or {notation.text_remedy}"
    table.require(~np.isinf(values), remedy, column)
    if counts:
        # Advertising platforms divide a conversion among the advertisements that led to it.
        is_fraction = (values % 1 > 0) & (header.lower() != "conversions")
        table.require(~(has_sign | (values < 0) | is_fraction), "give a count, which is whole and not negative", column)
    from_workbook = table.header.line and not table.header.separator
    if in_percent and notation.percent is None and from_workbook and not (values > 1).any():
        raise ValueError(
            f"A spreadsheet stores a cell that shows 2.5% as 0.025, so {header!r} may hold fractions or "
            "percentages; give percent=False for fractions, or percent=True."
        )
    return np.where(has_sign | in_percent, values / 100, values)


def _parse_column(table: Table, column: int, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number, and whether it has a percent sign."""
    cells = table.cells[column]
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(float, na_value=np.nan), np.zeros(len(table), bool)
    codes, distinct = cells.factorize()
    # A missing cell has the code -1, which indexes the appended blank.
    distinct = [*distinct.to_numpy(object), ""]
    texts = list(map(str, distinct))
    for currency in list(filter("".join(texts).__contains__, _CURRENCIES))[1:]:
        table.require(np.array([currency not in text for text in texts])[codes], "use one currency", column)
    has_sign = np.array(["%" in text or "\N{FULLWIDTH PERCENT SIGN}" in text for text in texts])
    return np.fromiter((_parse_cell(cell, decimal) for cell in distinct), float)[codes], has_sign[codes]


def _parse_cell(cell: Any, decimal: str) -> float:
    """The cell's number, NaN if it is missing, or infinity if it holds something else."""
    try:
        return float(cell.translate(_TO_POINT[","]) if decimal == "," and isinstance(cell, str) else cell)
    except (TypeError, ValueError):
        text = as_text(cell)
    if text.lower() in _TRUTH or is_missing(text):
        return _TRUTH.get(text.lower(), np.nan)
    bare = _strip_symbols(text).translate(_TO_POINT[decimal])
    return float(bare.replace(",", "")) if _NUMBER.fullmatch(bare) else np.inf
