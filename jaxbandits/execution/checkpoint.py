"""Keep a job's finished pieces and unfinished tiles in a folder, so that it can resume."""

import contextlib
import json
import threading
import time
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxbandits.engines.lanes import BatchState
from jaxbandits.execution import cluster
from jaxbandits.execution.dataset import platform
from jaxbandits.execution.job import Job
from jaxbandits.execution.pieces import Piece
from jaxbandits.execution.specification import differences, specification, unlabelled
from jaxbandits.execution.tiles import Tile
from jaxbandits.files import atomically, exclusive

FORMAT_VERSION = 1
# A cut-off file costs at most two of these intervals.
SECONDS_BETWEEN_SAVES = 20.0


def _read(path: Path) -> dict[str, np.ndarray] | None:
    """The file's arrays, or None if it is cut off or fails its checksums."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, EOFError, ValueError):
        return None


class Checkpoint:
    """A folder of `.npz` files, which all processes of a job share.

    `experiment-*.json` holds the specification and tile widths, twice in case one copy is cut off.
    """

    def __init__(self, folder: Path, job: Job, overwrite: bool) -> None:
        self.folder, self.platforms = folder, {platform(job)}
        self._where: dict[str, Path] = {}
        self._open: tuple[Path, dict[str, np.ndarray]] | None = None
        self._unsaved: dict[str, np.ndarray] = {}
        self._saved_at, self._lock = time.monotonic(), threading.Lock()
        widths, engines, platforms = cluster.first_process_decides(lambda: self._adopt(job, overwrite))
        self.platforms |= set(platforms)
        for group, width in zip(job.groups, widths, strict=True):
            if (engine := engines[group.members[0]]) != group.engine:
                # Another release chose another engine for "auto", and the saved work is of that one.
                group.driver = group.driver._replace(engine=job.plan.engine_for(group.policies[0], engine))
                with jax.enable_x64(job.is_double(group)):
                    job.equip(group)
            group.width = width
        for path in sorted(folder.glob("pieces-*.npz")):
            self._where |= {name.partition("/")[0]: path for name in _read(path) or ()}

    @classmethod
    @contextlib.contextmanager
    def open(cls, folder: Path, job: Job, overwrite: bool) -> Iterator["Checkpoint"]:
        with exclusive(folder):
            checkpoint = cls(folder, job, overwrite)
            try:
                yield checkpoint
            finally:
                checkpoint.flush()

    def _adopt(self, job: Job, overwrite: bool) -> tuple[list[int], list[str], list[str]]:
        """Refuse another experiment's folder. Otherwise give its tile widths, its engines, and where it has run."""
        ours, copies = specification(job), [self.folder / f"experiment-{copy}.json" for copy in "ab"]
        header, problem = {"widths": [group.width for group in job.groups], "platforms": []}, None
        work = [*self.folder.glob("pieces-*.npz"), *self.folder.glob("tile-*.npz")]
        saved: dict[str, Any] | None = None
        for path in copies:
            with contextlib.suppress(FileNotFoundError, ValueError):
                saved = json.loads(path.read_bytes())
        if saved is None:
            problem = "holds work whose experiment-*.json files are lost" if work else None
        elif saved["format_version"] > FORMAT_VERSION:
            problem = f"has format {saved['format_version']}, which needs a newer jaxbandits"
        elif changed := differences(unlabelled(ours), unlabelled(saved["specification"])):
            problem = f"holds another experiment, which differs in: {changed}"
        else:
            header = saved
            ours = json.dumps(json.loads(ours) | {"engines": json.loads(saved["specification"])["engines"]})
        if problem and not overwrite:
            raise FileExistsError(f"{self.folder} {problem}. Name another folder, or delete this one.")
        for path in work if problem else ():
            path.unlink()
        platforms = sorted({*header["platforms"], *self.platforms})
        header = {
            "format_version": FORMAT_VERSION,
            "specification": ours,
            "widths": header["widths"],
            "platforms": platforms,
        }
        for path in copies:
            with atomically(path) as scratch:
                scratch.write_text(json.dumps(header), encoding="utf-8")
        return header["widths"], json.loads(ours)["engines"], platforms

    def _write(self, name: str, arrays: dict[str, Any]) -> None:
        with atomically(self.folder / name) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)

    def piece(self, tile: Tile) -> Piece | None:
        """The tile's piece, if it was finished before."""
        path = self._where.get(tile.name)
        if path is None:
            return None
        with self._lock:
            if self._open is None or self._open[0] != path:
                self._open = path, _read(path) or {}
            prefix = tile.name + "/"
            return {
                name.removeprefix(prefix): array for name, array in self._open[1].items() if name.startswith(prefix)
            }

    def add_piece(self, tile: Tile, piece: Piece) -> None:
        with self._lock:
            self._unsaved |= {f"{tile.name}/{name}": array for name, array in piece.items()}
        self.flush(only_if_due=True)

    def flush(self, *, only_if_due: bool = False) -> None:
        with self._lock:
            if self._unsaved and not (only_if_due and time.monotonic() - self._saved_at < SECONDS_BETWEEN_SAVES):
                self._write(f"pieces-{uuid.uuid4().hex}.npz", self._unsaved)
                self._unsaved, self._saved_at = {}, time.monotonic()

    def _states(self, tile: Tile) -> list[tuple[int, Path]]:
        return sorted((int(path.stem.rpartition("-")[2]), path) for path in self.folder.glob(f"tile-{tile.name}-*.npz"))

    def state(self, tile: Tile, shapes: BatchState) -> BatchState | None:
        """The tile's latest whole state, if one was saved."""
        leaves, structure = jax.tree.flatten(shapes)
        for _, path in reversed(self._states(tile)):
            arrays = list((_read(path) or {}).values())
            if [(x.shape, x.dtype) for x in arrays] == [(x.shape, x.dtype) for x in leaves]:
                return structure.unflatten(arrays)
        return None

    def save_state(self, tile: Tile, state: BatchState) -> None:
        earlier = self._states(tile)
        arrays = {str(number): leaf for number, leaf in enumerate(jax.tree.leaves(state))}
        self._write(f"tile-{tile.name}-{earlier[-1][0] + 1 if earlier else 0}.npz", arrays)
        # The state before this one stays, in case this one is cut off.
        for _, path in earlier[:-1]:
            path.unlink()
        self.flush(only_if_due=True)
