"""Keep JAX's own cache of compiled programs whole, if the user has turned it on."""

import glob
import re
import warnings
from pathlib import Path
from typing import Any

_UNREADABLE = "Error reading persistent compilation cache entry for '(.+?)'"


def replace_cut_off_entries(folder: Path) -> None:
    """Have JAX write again any entry in its cache's folder that it cannot read."""
    show = warnings.showwarning

    # JAX never overwrites an entry, so one that a kill cut off would stay. It warns between reading
    # and compiling, and an entry that is deleted then is written again.
    def replace_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        unreadable = re.match(_UNREADABLE, str(message))
        if not (unreadable and _forget(folder, unreadable[1])):
            show(message, *details, **more)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = replace_or_show


def _forget(folder: Path, program: str) -> bool:
    """Delete the entries of this name, since the warning does not say which it means. False if that fails."""
    try:
        for entry in folder.glob(f"{glob.escape(program)}-*-cache"):
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return folder.is_dir()
