"""The labels of pandas objects, read without importing pandas."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Names = Sequence[Any] | None

_TIME = re.compile(
    r"(round|time|step|date|day|hour|week|month|year|period|epoch|second)s?|datetime|ts"
    r"|.* (date|time|at)|(.* )?timestamp"
)
_ROW_NUMBER = re.compile(r"index|unnamed 0( \d+)?|level 0")
_NOT_AN_ARM = re.compile(
    r"total|sum|average|mean|arm|action|rewards?|run|seed|row|(.* )?(id|uuid)|(user|session|visitor|customer)(id)?"
)


def is_pandas(value: Any, kind: str) -> bool:
    """Whether the value is a "Series" or a "DataFrame". Nobody can hold one before pandas is imported."""
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def as_text(label: Any) -> str:
    """A label or a cell as a person would type it: 3.0 is "3", and a missing one is empty."""
    if isinstance(label, str):
        return unicodedata.normalize("NFC", label.strip())
    if isinstance(label, tuple):
        return " ".join(filter(None, map(as_text, label)))
    if str(label) in ("None", "nan", "NaT", "<NA>"):
        return ""
    return str(label).removesuffix(".0")


def distinct_names(labels: Iterable[Any]) -> list[str]:
    """A name for each label. A blank one gets its position, and one that comes again gets a number."""
    names: dict[str, None] = {}
    repeats = Counter()
    for position, label in enumerate(labels):
        name = stem = as_text(label) or f"arm {position}"
        while name in names:
            repeats[stem] += 1
            name = f"{stem} #{repeats[stem] + 1}"
        names[name] = None
    return list(names)


def _words(header: str) -> str:
    """The header in lower case, with "userId" and "user_id" both as "user id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|\(.*\)", " ", header)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def says_time(header: str) -> bool:
    return bool(_TIME.fullmatch(_words(header)))


def says_row_number(header: str) -> bool:
    """Whether this is a header that pandas gives to a saved index."""
    return bool(_ROW_NUMBER.fullmatch(_words(header)))


def says_not_an_arm(header: str) -> bool:
    return says_time(header) or says_row_number(header) or bool(_NOT_AN_ARM.fullmatch(_words(header)))


def names_of(axis: Any) -> list[str] | None:
    """The labels of an index, unless they only count from 0."""
    return None if list(axis) == list(range(len(axis))) else distinct_names(axis)


def _numbers_of(name: str, table: Any) -> np.ndarray:
    try:
        return table.astype(float).to_numpy()
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must hold only numbers ({error}). Move labels to the index, "
            "or give the table to jb.read_arms, jb.read_rewards or jb.read_log."
        ) from None


def arms_in_rows(name: str, table: Any, names: Names) -> tuple[Any, Names]:
    """The numbers of a table with a row for each arm, and `names` or else its index."""
    if not (is_pandas(table, "Series") or is_pandas(table, "DataFrame")):
        return table, names
    return _numbers_of(name, table), names_of(table.index) if names is None else names


def arms_in_columns(name: str, table: Any, names: Names) -> tuple[Any, Names]:
    """The numbers of a table with a column for each arm, and `names` or else its header."""
    if not is_pandas(table, "DataFrame"):
        return table, names
    if names is None:
        for header in filter(says_not_an_arm, map(as_text, table.columns)):
            raise ValueError(
                f"The column {header!r} of {name} does not look like an arm. Drop it or make it the index; "
                "if every column is an arm, give names=."
            )
        names = names_of(table.columns)
    return _numbers_of(name, table), names


def _one_column(table: Any) -> Any:
    return table.iloc[:, 0] if is_pandas(table, "DataFrame") and table.shape[1] == 1 else table


def one_for_each_arm(name: str, values: Any, names: Names) -> tuple[Any, Names]:
    """Numbers of shape [arms] from a Series or a single column, or [instances, arms] from a wider frame."""
    values = _one_column(values)
    return (arms_in_rows if is_pandas(values, "Series") else arms_in_columns)(name, values, names)


def in_order_of(means: Any, name: str, values: Any) -> Any:
    """A second number for each arm, matched to the means by label where both have labels."""
    values, labels = one_for_each_arm(name, values, None)
    wanted = one_for_each_arm("means", means, None)[1] if labels else None
    if labels is None or wanted is None:
        return values
    if set(labels) != set(wanted):
        raise ValueError(f"{name} has the labels {labels!r:.100}; give it those of the means, {wanted!r:.100}.")
    position = {label: i for i, label in enumerate(labels)}
    return values[..., [position[label] for label in wanted]]


def columns_in_order_of(values: Any, table: Any) -> Any:
    """A frame whose header lists the values, with its columns in their order. Anything else is unchanged."""
    if not is_pandas(table, "DataFrame"):
        return table
    header, wanted = list(map(as_text, table.columns)), list(map(as_text, np.ravel(values)))
    return table.iloc[:, list(map(header.index, wanted))] if sorted(header) == sorted(wanted) else table
