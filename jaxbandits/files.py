"""Write a file completely or not at all, and a folder from one job at a time."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock
import jax

_PARTIAL = ".partial"
_NO_FLOCK = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP
# Network file systems may show another host's change a minute late.
_LEASE_SECONDS = 90.0


def encode_path(text: str) -> str:
    """The path whose bytes are `text` in UTF-8, even if the locale's encoding is ASCII."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, which then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _lock(path: Path) -> contextlib.AbstractContextManager[object]:
    """A lock that its holder's death frees, on whichever host the job resumes."""
    try:
        return filelock.FileLock(path, fallback_to_soft=False).acquire(blocking=False)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    # Some Lustre and NFS mounts have no `flock`. There the holder keeps renewing a file, and the
    # next job takes it over once that has stopped.
    lease = filelock.SoftFileLease(
        path.with_suffix(".lease"), lease_duration=_LEASE_SECONDS, heartbeat_interval=_LEASE_SECONDS / 10
    )
    return lease.acquire(timeout=1.5 * _LEASE_SECONDS, poll_interval=_LEASE_SECONDS / 100)


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make the folder and keep other jobs out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = _lock(folder / f".process-{jax.process_index()}.lock")
    except filelock.Timeout as error:
        raise BlockingIOError(
            f"Another process is using {folder}, and holds {error.lock_file}; wait for it, or name another folder."
        ) from None
    with held:
        if jax.process_count() == 1:
            for leftover in folder.glob(f".{'[0-9a-f]' * 32}{_PARTIAL}"):
                leftover.unlink()
        yield
