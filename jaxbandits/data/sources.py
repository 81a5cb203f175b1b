"""Have pandas read a file, and find the table in it."""

import contextlib
import csv
import dataclasses
import functools
import gzip
import itertools
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxbandits.frames import as_text, is_pandas

if TYPE_CHECKING:
    import pandas as pd

type Source = str | os.PathLike[str] | pd.DataFrame | pd.Series

# Commas come last, because the other files may use them inside numbers.
_SEPARATORS = "\t;|,"
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MAX_BYTES = 2**32
_HEADER_SEARCH_ROWS = 100
# A long file is read in chunks of this many cells, so that only the requested columns stay in memory.
_CHUNK_CELLS = 2_000_000


def count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


class Header(NamedTuple):
    """A row that could be the header. A frame's is on line 0, and `is_first` means that only titles lie above it."""

    cells: list[str]
    line: int = 0
    separator: str | None = None
    is_first: bool = True
    below: Sequence[list[str]] = ()

    def find_columns(self, name: Any) -> list[int]:
        """The columns of this name. Letter case counts only where it tells columns apart."""
        name = as_text(name)
        exact = [i for i, cell in enumerate(self.cells) if cell == name]
        return exact or [i for i, cell in enumerate(self.cells) if cell.casefold() == name.casefold()]


@dataclasses.dataclass(frozen=True)
class Table:
    """The cells under a header. Their columns count from 0, and their index holds each row's line."""

    header: Header
    cells: "pd.DataFrame"

    def __post_init__(self) -> None:
        if not len(self):
            raise ValueError(f"There are no rows with numbers under the header {self.header.cells!r:.200}.")

    def __len__(self) -> int:
        return len(self.cells)

    def get_texts(self, column: int) -> list[str]:
        return list(map(as_text, self.cells[column]))

    def factorize(self, column: int) -> tuple[np.ndarray, list[str]]:
        """Each row's index among the column's distinct cells, and those cells. A categorical keeps its own order."""
        cells = self.cells[column]
        codes, distinct = cells.factorize(sort=cells.dtype == "category")
        texts = list(map(as_text, distinct)) + [""] * int(codes.min() < 0)
        return np.where(codes < 0, len(distinct), codes), texts

    def filter_rows(self, kept: Any) -> "Table":
        return self if kept.all() else Table(self.header, self.cells.loc[kept])

    def require(self, valid: np.ndarray, problem: str, column: int | None = None) -> None:
        """Raise `ValueError` at the first row that is not valid, showing the row, or its cell in `column`."""
        if valid.all():
            return
        row = self.cells.iloc[int(valid.argmin())]
        location = f"{'Line' if self.header.separator else 'Row'} {row.name}"
        if column is None:
            raise ValueError(f"{location}, {list(map(as_text, row))!r:.100}, {problem}.")
        cell = row[column].strip() if isinstance(row[column], str) else as_text(row[column])
        shown = f"{cell!r:.40}" if cell else "nothing"
        raise ValueError(f"{location} has {shown} under {self.header.cells[column]!r}; {problem}.")


class Document(NamedTuple):
    """The rows that could be a header, and `read_chunks(header, max_rows)`, which reads the data rows under one."""

    headers: list[Header]
    read_chunks: Callable[[Header, int | None], Iterable["pd.DataFrame"]]

    def read_table(self, header: Header, columns: Sequence[int] = (), max_rows: int | None = None) -> Table:
        """The given columns, or by default all."""
        import pandas as pd

        columns = list(columns or range(len(header.cells)))
        chunks = [chunk.loc[:, columns].copy() for chunk in self.read_chunks(header, max_rows)]
        return Table(header, pd.concat(chunks))

    def create_header_error(self, given: Mapping[str, Any], remedy: str) -> ValueError:
        likeliest = max(self.headers, key=lambda header: count_filled(header.cells), default=Header([]))
        found = f"{f'line {likeliest.line}' if likeliest.line else 'it'} has {likeliest.cells!r:.200}"
        return ValueError(f"No header was recognised{f' with {given!r:.200}' if given else ''}; {found}. {remedy}")


@contextlib.contextmanager
def opened(source: Source, encoding: str, sheet: str | int | None, *, index: bool = True) -> Iterator[Document]:
    """The source's contents. Errors raised meanwhile name the file. `index` makes a frame's index a column."""
    import pandas as pd

    if is_pandas(source, "DataFrame") or is_pandas(source, "Series"):
        yield _from_frame(pd.DataFrame(source), index)
        return
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"The table is {source!r:.80}; give a file's path, a DataFrame or a Series.")
    path = Path(source).expanduser()
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError("The file is over 4 GiB; load the columns that you need, and pass the DataFrame.")
        if path.suffix.lower() in _WORKBOOKS:
            yield _from_workbook(path, sheet)
        elif path.suffix.lower() in (".parquet", ".pq"):
            yield _from_frame(pd.read_parquet(path), index)
        else:
            yield _from_text(path, encoding)
    except ImportError as error:
        raise ImportError(f"{source}: {error} Excel files need openpyxl, and Parquet files need pyarrow.") from None
    except UnicodeError:
        raise ValueError(
            f"{source} is not {encoding.removesuffix('-sig')} text; save it as UTF-8, or give encoding=."
        ) from None
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{source}: {str(error).strip()}. Look for an unclosed quote, or a cell that holds the separator."
        ) from None
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{source} is cut off, or is not what its suffix says ({error}).") from None
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _from_frame(frame: "pd.DataFrame", index: bool) -> Document:
    if index and (frame.index.names != [None] or not np.array_equal(frame.index, np.arange(len(frame)))):
        frame = frame.set_axis(frame.columns.to_flat_index(), axis=1)
        frame = frame.reset_index(allow_duplicates=True, names=list(map(as_text, frame.index.names)))
    cells = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True).dropna(how="all")
    return Document([Header(list(map(as_text, frame.columns)))], lambda _, max_rows: [cells.iloc[:max_rows]])


def _from_workbook(path: Path, sheet: str | int | None) -> Document:
    import pandas as pd

    with pd.ExcelFile(path) as book:
        names = book.sheet_names if sheet is None else [sheet]
        sheets = {name: pd.read_excel(book, name, header=None, dtype=object, na_filter=False) for name in names}
    sheets = {name: cells for name, cells in sheets.items() if cells.size}
    # Beside a table, a sheet of one column holds notes.
    sheets = {name: cells for name, cells in sheets.items() if cells.shape[1] > 1} or sheets
    if len(sheets) != 1:
        raise ValueError(f"The sheets with cells in them are {list(sheets)}; name one with sheet=.")
    (cells,) = sheets.values()
    cells.index += 1
    # A table need not start in column A.
    cells = cells.loc[:, (cells.to_numpy() != "").any(0).argmax() :]
    cells.columns = range(cells.shape[1])
    headers = _list_headers(cells.head(_HEADER_SEARCH_ROWS).to_numpy().tolist(), None)
    return Document(headers, lambda header, max_rows: [_select_data_rows(cells.iloc[:max_rows], header)])


def _from_text(path: Path, encoding: str) -> Document:
    import pandas as pd

    read_csv: Any = functools.partial(
        pd.read_csv, path, header=None, dtype=object, na_filter=False, skip_blank_lines=False, encoding=encoding
    )
    # Titles make the first rows ragged, so they are read as whole lines, by a separator that no text has.
    lines = read_csv(sep="\x1f", names=[0], quoting=csv.QUOTE_NONE, nrows=_HEADER_SEARCH_ROWS)[0] + "\n"
    heads = {}
    for separator in _SEPARATORS:
        # Under the wrong separator, a long line is one cell, which may be too long for `csv`.
        with contextlib.suppress(csv.Error):
            heads[separator] = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))

    def read_chunks(header: Header, max_rows: int | None) -> Iterator["pd.DataFrame"]:
        # The spare column catches a row that is too long.
        width = max(map(len, heads[header.separator])) + 1
        options = {"sep": header.separator, "names": range(width), "skipinitialspace": True}
        with read_csv(chunksize=max(_CHUNK_CELLS // width, _HEADER_SEARCH_ROWS), nrows=max_rows, **options) as reader:
            for chunk in reader:
                yield _select_data_rows(chunk.set_axis(chunk.index + 1), header)

    headers = [header for separator, rows in heads.items() for header in _list_headers(rows, separator)]
    return Document(headers, read_chunks)


def _is_content(cells: Sequence[str]) -> bool:
    """Whether the row is neither empty nor a comment. "#1,30,1000" and "#ad,30,1000" are content."""
    if not any(cells) or not cells[0].startswith("#"):
        return any(cells)
    is_prose = cells[0].startswith("# ") and not any(re.fullmatch(r"[-+\d.,% ]+", cell) for cell in cells)
    return count_filled(cells) > 1 and not is_prose


def _list_headers(head: Sequence[Sequence[Any]], separator: str | None) -> list[Header]:
    rows = [list(map(as_text, cells)) for cells in head]
    headers, width_above = [], 0
    for i, cells in enumerate(rows):
        # NumPy's `savetxt` writes the header as a comment, so a comment with several cells may be one.
        if (width := count_filled(cells)) > 1 or _is_content(cells):
            is_first, below = width_above <= max(1, width - 2), filter(_is_content, rows[i + 1 :])
            headers.append(Header(cells, i + 1, separator, is_first, list(itertools.islice(below, 10))))
        width_above = max(width_above, width * _is_content(cells))
    return headers


def _get_prefixes(cells: Any) -> np.ndarray:
    return np.strings.strip(np.asarray(cells, object).astype("U12"), " \t\xa0\ufeff")


def _select_data_rows(cells: "pd.DataFrame", header: Header) -> "pd.DataFrame":
    """The rows under the header, without empty ones, comments, and repeats of the header."""
    cells, width = cells.loc[header.line + 1 :], len(header.cells)
    # A header of bare numbers, such as ",0,1", could equal a row of data.
    has_words = any(re.search(r"[^\W\d]", cell) for cell in header.cells)

    # A row other than data starts with "# ", or its first cell and its last named one are each blank or the header's.
    # Only such rows, and those that are too long, are inspected one by one.
    last = max(i for i, cell in enumerate(header.cells) if cell)
    first_cells = _get_prefixes(cells[0])
    is_odd = np.isin(first_cells, _get_prefixes(["", header.cells[0]])) | np.strings.startswith(first_cells, "#")
    is_odd[is_odd] = np.isin(_get_prefixes(cells.loc[is_odd, last]), _get_prefixes(["", header.cells[last]]))
    is_odd |= np.strings.startswith(first_cells, "# ") | (cells.iloc[:, width:].to_numpy() != "").any(1)

    dropped = []
    for line, raw in zip(cells.index[is_odd], cells.loc[is_odd].to_numpy(), strict=True):
        row = [as_text(cell).lstrip("\ufeff") for cell in raw]
        if not _is_content(row) or (has_words and row[:width] == header.cells):
            dropped.append(line)
        elif any(row[width:]):
            raise ValueError(f"Line {line} has more cells than the header; quote the cells that hold the separator.")
    return cells.drop(dropped) if dropped else cells
