"""Keep compiled programs on disk, so that a second process does not compile them."""

import contextlib
import functools
import hashlib
import os
import platform
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib.version
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from jaxbandits.backends.choice import local_devices
from jaxbandits.engines.identity import digest, tracer_version
from jaxbandits.files import atomically

_MOST_BYTES = 2**29
_DIGEST_BYTES = hashlib.sha256().digest_size


def is_enabled() -> bool:
    """A user who has turned JAX's own cache off, or given it a folder, has chosen how programs are kept.

    JAX also cannot save again a program that it read from that cache.
    """
    settings = jax.config.values
    chosen = not settings["jax_enable_compilation_cache"] or settings["jax_compilation_cache_dir"]
    return not chosen and jax.process_count() == 1


@functools.cache
def _machine() -> str:
    """Machine code suits the processor that it was made on, and a home folder may serve many."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions")
    return repr((platform.node(), platform.platform(), extensions, jaxlib.version.__version__, tracer_version()))


def path_for(program: str, devices: list[Any]) -> Path:
    """The name of an entry digests all that the machine code depends on, so that a stale entry is never found."""
    cards = [(device.id, device.device_kind, device.client.platform_version) for device in devices]
    settings = sorted(jax.config.values.items()), os.environ.get("XLA_FLAGS")
    name = hashlib.sha256(repr((program, _machine(), cards, settings)).encode()).hexdigest()
    return platformdirs.user_cache_path("jaxbandits") / "programs" / name


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user may write the file. On Windows the user's cache directory is private by its ACL."""
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _compute_checksum(path: Path, data: bytes) -> bytes:
    """It covers the entry's name, so an entry that was renamed does not pass for another program."""
    return hashlib.sha256(path.name.encode() + data).digest()


def load(path: Path, inputs: Any, outputs: Any, devices: list[Any]) -> Any:
    """The program, for arguments and results of these structures; or None if no private, loadable entry is there."""
    structures = jax.tree.structure((inputs, {})), jax.tree.structure(outputs)
    # Any failure is a miss, after which the program is compiled and its entry replaced.
    with contextlib.suppress(Exception), path.open("rb") as file:
        # Loading unpickles the entry, which would run any code that another user had put there.
        if not (_is_private(path.parent.stat()) and _is_private(os.fstat(file.fileno()))):
            return None
        checksum, data = file.read(_DIGEST_BYTES), file.read()
        if checksum == _compute_checksum(path, data):
            path.touch()
            return serialize_executable.deserialize_and_load(data, *structures, devices[0].client, devices)
    return None


def store(path: Path, program: Any) -> None:
    """Save the program if that can be done, and drop the least recently used beyond the cache's size."""
    # A full or read-only disk, or a program that calls back into Python, only costs the next process time.
    with contextlib.suppress(Exception):
        data = serialize_executable.serialize(program)[0]
        with atomically(path) as temporary_path:
            path.parent.chmod(0o700)
            temporary_path.touch(0o600, exist_ok=False)
            temporary_path.write_bytes(_compute_checksum(path, data) + data)
        limit = jax.config.values["jax_compilation_cache_max_size"]
        room = _MOST_BYTES if limit < 0 else limit
        for entry in sorted(path.parent.iterdir(), key=lambda entry: -entry.stat().st_mtime):
            room -= entry.stat().st_size
            if room < 0:
                entry.unlink()


class Jitted:
    """`jax.jit` by way of the disk, for arguments that keep their shapes and types. The function is still traced."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any] | None = None) -> None:
        self._function, self._options, self._program = function, options, None

    def __call__(self, *args: Any) -> Any:
        return self.program(*args)(*args)

    def program(self, *args: Any) -> Callable[..., Any]:
        if self._program is None:
            self._program = self._load_or_compile(args)
        return self._program

    def _load_or_compile(self, args: tuple[Any, ...]) -> Callable[..., Any]:
        # The text would not say which unused arguments had been dropped.
        traced = jax.jit(self._function, keep_unused=True).trace(*args)
        lowered = traced.lower()
        if not is_enabled():
            return lowered.compile(self._options)
        # JAX may leave large constants out of the text, and the trace's digest leaves out a CUDA kernel's code.
        devices = local_devices()[:1]
        path = path_for(repr((lowered.as_text(), digest(traced.jaxpr), self._options)), devices)
        program = load(path, args, lowered.out_info, devices)
        if program is None:
            program = lowered.compile(self._options)
            store(path, program)
        return program
