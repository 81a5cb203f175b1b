"""BatchState that threads share: a bar on a screen, and a few plain lines in a log."""

import contextlib
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax

_BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"
_LINE_FORMAT = "{percentage:.0f}% done after {elapsed}, about {remaining} left"
_FIRST_LINE_SECONDS = 10
_LONGEST_SILENCE_SECONDS = 3600


class _Log:
    """Stands in for a bar where nothing can be redrawn. The wait between its lines doubles, up to an hour."""

    def __init__(self, total: float, title: str | None) -> None:
        self.n = 0.0
        self._total = total
        self._prefix = f"{title}: " if title else ""
        self._start = time.monotonic()
        self._due = _FIRST_LINE_SECONDS

    def update(self, work: float) -> None:
        from tqdm import tqdm

        self.n += work
        elapsed = time.monotonic() - self._start
        if elapsed >= self._due:
            self._due = elapsed + min(elapsed, _LONGEST_SILENCE_SECONDS)
            line = tqdm.format_meter(self.n, self._total, elapsed, bar_format=_LINE_FORMAT)
            print(self._prefix + line, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Every line is already finished."""


def _meter(total: float, title: str | None) -> Any:
    # A notebook's stream is no terminal, but it can redraw a line.
    if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
        return _Log(total, title)
    # In a notebook without widgets, tqdm warns and then draws a bar of text, which is as good.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    return tqdm(total=total, desc=title, delay=2, bar_format=_BAR_FORMAT, smoothing=0.05)


@contextlib.contextmanager
def progress_bar(total: float, title: str | None, *, shown: bool) -> Iterator[Callable[[float], None]]:
    """Show a job's progress on standard error: after two seconds on a screen, and after ten in a log.

    Args:
        total: The whole work, in any unit.
        title: The job's name.
        shown: Whether to show anything. Among several processes, only the first does.

    Yields:
        A function that adds to the work done, which any thread may call.
    """
    lock = threading.Lock()
    meter = None

    def report(work: float) -> None:
        nonlocal meter
        if not shown or sys.stderr is None or jax.process_index() > 0:
            return
        with lock:
            # Starting at the first report keeps compilation out of the estimate.
            if meter is None:
                meter = _meter(total, title)
            meter.update(min(work, total - meter.n))

    try:
        yield report
    finally:
        with lock:
            if meter is not None:
                meter.close()
