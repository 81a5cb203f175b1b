"""Comparison tables as Markdown, LaTeX and CSV."""

import math
import re
from typing import TYPE_CHECKING, Any, Literal

from jaxbandits.execution.labels import format_distinctly
from jaxbandits.results import latex
from jaxbandits.results.kinds import Direction
from jaxbandits.results.summary import summary

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Format = Literal["markdown", "latex", "csv"]

# A table for people to read averages over more instances than this.
MOST_INSTANCES = 20
_BOUND_SIGNS = {"lower bound": "≥ ", "upper bound": "≤ "}


def _markdown(text: str) -> str:
    return re.sub(r"([\\|*_`$<~]|\](?=\())", r"\\\1", text)


def _spreadsheet(cell: Any) -> Any:
    """A spreadsheet would run a label such as "=A1" as a formula."""
    return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def format_percentage(share: float) -> str:
    """Three digits, or as many as keep a share below 1 from reading as 100%."""
    return format_distinctly([100 * share, 100], 3)[0] + "%"


def _format_row(row: Any) -> dict[str, str]:
    """The cells of a summary's row, by column. Two significant digits of the standard error set the precision."""
    # Equal runs leave an error that is only rounding, and would ask for 18 digits.
    varies = row["stderr"] > 1e-13 * abs(row["mean"])
    size = row["stderr"] if varies else abs(row["mean"]) / 100
    digits = max(1 - math.floor(math.log10(size)), 0) if 0 < size < math.inf else 0
    mean, error, median, difference, low, high = (
        "" if math.isnan(row[name]) else f"{row[name]:.{digits}f}".replace("inf", "∞")
        for name in ("mean", "stderr", "q50", "difference", "low", "high")
    )
    mean_sign, difference_sign = (_BOUND_SIGNS.get(row.get(name), "") for name in ("mean_type", "difference_type"))
    if not difference:
        difference = "unknown"
    elif row["policy"] == row["reference"]:
        difference = "reference"
    elif low and high:
        difference += f" [{low}, {high}]"
    missing_count = row.get("missing", 0)
    return {
        "mean": mean_sign + mean + (f" ± {error}" if error else ""),
        "q50": median or ("not reached" if mean_sign else ""),
        "stopped": format_percentage(row.get("stopped", 1)),
        "missing": "unknown" if math.isnan(missing_count) else f"{missing_count:,.0f}",
        "difference": difference_sign + difference,
    }


def _get_headings(rows: "pd.DataFrame") -> dict[str, str]:
    """The heading of each column that has something to show."""
    quantity = rows.attrs.get("kind", "regret").replace("_", " ")
    if "pooled_instances" in rows.attrs:
        quantity += f" over {rows.attrs['pooled_instances']:,} instances"
    if "round" in rows.attrs:
        quantity += f" (horizon {rows.attrs['round']:,})" if "stopped" in rows else f" at {rows.attrs['round']:,}"
    headings = {"mean": f"{quantity} ± s.e.", "q50": "median"}
    if "stopped" in rows:
        headings["stopped"] = "stopped"
    if "missing" in rows and any(rows["missing"] != 0):
        headings["missing"] = "missing runs"
    if any(rows["reference"].notna()):
        headings["difference"] = "paired difference [95%]"
    return headings


def render(rows: "pd.DataFrame", format: Format) -> str:
    """A `summary`, whose index may have further levels, as text.

    Args:
        rows: The summary. Its attributes `kind`, `pooled_instances` and `round` name the column of means.
        format: "markdown", "latex" or "csv".

    Returns:
        The table.
    """
    keys, flat = [str(name) for name in rows.index.names], rows.reset_index()
    if format == "csv":
        return flat.map(_spreadsheet).to_csv(index=False, lineterminator="\n")
    if format not in ("markdown", "latex"):
        raise ValueError(f'format is {format!r:.80}; give "markdown", "latex" or "csv".')
    escape = _markdown if format == "markdown" else latex.escape
    headings = _get_headings(rows)
    lines = [[*keys, *headings.values()]]
    if "round" in keys:
        flat["round"] = flat["round"].map("{:,}".format)
    for _, row in flat.iterrows():
        cells = _format_row(row)
        lines.append([*(" ".join(str(row[key]).split()) for key in keys), *(cells[name] for name in headings)])
    lines = [list(map(escape, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = [
        [
            cell.ljust(width) if i < len(keys) else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(line, widths, strict=True))
        ]
        for line in lines
    ]
    if format == "markdown":
        padded.insert(1, ["-" * (width - 1) + "-:"[i >= len(keys)] for i, width in enumerate(widths)])
        return "".join(f"| {' | '.join(line)} |\n" for line in padded)
    head, *body = (" & ".join(line) + r" \\" for line in padded)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{'l' * len(keys)}{'r' * len(headings)}}}",
            r"\hline",
            head,
            r"\hline",
            *body,
            r"\hline",
            r"\end{tabular}",
            "",
        ]
    )


def table(
    result: "xr.Dataset",
    format: Format = "markdown",
    *,
    reference: str | None = None,
    time: int | None = None,
    pool: bool | None = None,
    kind: str | None = None,
    better: Direction | None = None,
) -> str:
    """`summary` as text to paste: mean, standard error, median and the paired 95% interval.

    A stopping time comes with the share of runs that stopped, and is marked ≥ unless all did.

    Args:
        result: What `simulate` returned.
        format: "markdown", "latex", or "csv", which has all of the summary's columns at full precision.
        reference: The label of the policy to compare with; by default the best, if it is known which that is.
        time: A recorded round; by default the last.
        pool: Whether to average over the instances, in place of giving each its rows. By default
            Markdown and LaTeX do so for more than 20; CSV keeps every row.
        kind: A kind of regret, a record, or "stopping_time"; by default the regret.
        better: "lower" or "higher", as in `summary`.

    Returns:
        The table.

    >>> import jaxbandits as jb
    >>> result = jb.simulate(jb.Bernoulli([0.5, 0.4, 0.3]), [jb.KLCUCB(), jb.KLCUCB(c=3)], horizon=1000, runs=8)
    >>> table(result, "latex").splitlines()[0]
    '\\\\begin{tabular}{lrrr}'
    """
    instances = result.sizes.get("instance", 1)
    too_many = pool is None and format != "csv" and instances > MOST_INSTANCES
    rows = summary(result, reference=reference, time=time, pool=pool or too_many, kind=kind, better=better)
    return render(rows, format)
