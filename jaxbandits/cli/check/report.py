"""Print the check's output line by line, and count its failures."""

import contextlib
import textwrap
import traceback
from collections.abc import Generator
from pathlib import Path

import typer

from jaxbandits.cli.check.redaction import redact_text

_COLUMNS = "{:>10} {:>8} {:>10} {:>10} {:>9} {:>10}  {}"
_MAX_ERROR_LENGTH = 1000
_TRACEBACK_FRAME_COUNT = 4


class Report:
    def __init__(self) -> None:
        self.failures: list[str] = []
        """The name of each part of the check that failed."""

    def print_line(self, text: str = "") -> None:
        typer.echo(redact_text(text))

    def print_field(self, heading: str, text: str) -> None:
        self.print_line(f"{heading + ':':15}{text}")

    def print_header(self) -> None:
        self.start_row("back end")
        self.finish_row("runs", "regret", "tolerance", "identical", "rounds/s", "compile s", "result")

    def start_row(self, backend: str) -> None:
        """Printed before the simulation, so that the output names a back end that aborts the process."""
        typer.echo(f"  {backend:9}", nl=False)

    def finish_row(self, *columns: str) -> None:
        self.print_line(_COLUMNS.format(*columns))

    def add_failure(self, name: str, details: list[str]) -> None:
        self.failures.append(name)
        self.print_line(textwrap.indent("\n".join(details), "    "))

    @contextlib.contextmanager
    def catch_errors(self, name: str) -> Generator[None]:
        """Report an exception as a failure of `name`, and continue."""
        try:
            yield
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[-_TRACEBACK_FRAME_COUNT:]
            locations = [f"in {Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
            self.print_line(" ERROR")
            self.add_failure(name, [f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH], *reversed(locations)])
