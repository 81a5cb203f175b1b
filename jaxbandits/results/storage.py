"""Save and load results as netCDF.

HDF5 calls `flock` on every file that it opens by path, which some file systems refuse, and netCDF4 has no argument that
disables this. The library is therefore given only buffers. A file is replaced atomically, so it needs no lock.
"""

import contextlib
import json
import mmap
import os
import threading
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbandits.execution.dataset import FORMAT_VERSION
from jaxbandits.execution.memory import available_bytes
from jaxbandits.execution.specification import differences, is_certain, remove_policy_labels
from jaxbandits.files import atomically

if TYPE_CHECKING:
    import xarray as xr

# netCDF-C is not thread-safe, and netCDF4 releases the GIL.
_NETCDF_LOCK = threading.Lock()
# A file created in memory lists its variables alphabetically, and netCDF normalises their names to NFC.
# This attribute holds the original names in order, as JSON.
_NAMES_ATTRIBUTE = "variable_names"


def _serialize_result(result: "xr.Dataset") -> memoryview:
    """The contents of a netCDF-4 file, which the library pads to a multiple of 64 KiB."""
    import netCDF4
    from xarray.backends import NetCDF4DataStore

    if result.nbytes > (free_bytes := available_bytes()):
        raise MemoryError(
            f"save needs {result.nbytes / 1e9:,.1f} GB for a copy of result, and {free_bytes / 1e9:,.1f} GB of memory "
            "is free. Call result.to_netcdf(path), which makes no copy but needs a file system with flock."
        )
    annotated = result.drop_encoding().assign_attrs({_NAMES_ATTRIBUTE: json.dumps(list(result.variables))})
    specification = annotated.attrs.pop("specification")
    with _NETCDF_LOCK:
        file = netCDF4.Dataset("result", "w", memory=0)
        try:
            annotated.dump_to_store(NetCDF4DataStore(file))
            # In memory, netCDF-C 4.9 limits an attribute of type NC_CHAR to 64 KiB. NC_STRING has no limit.
            file.setncattr_string("specification", specification)
        except RuntimeError as error:
            if "illegal characters" not in str(error):
                raise
            raise ValueError(f"{error}. Use result.rename to give it letters, digits and underscores.") from None
        finally:
            contents = file.close()
    return contents


def _restore_names(result: "xr.Dataset") -> "xr.Dataset":
    """Give the variables their original names and order. Any that `_NAMES_ATTRIBUTE` does not list come last."""
    originals = json.loads(result.attrs.pop(_NAMES_ATTRIBUTE, "[]"))
    by_stored_name = {unicodedata.normalize("NFC", name): name for name in originals}
    stored_names = [name for name in by_stored_name if name in result.variables]
    ordered = result[list(dict.fromkeys([*stored_names, *result.variables]))]
    return ordered.rename({name: by_stored_name[name] for name in stored_names if name != by_stored_name[name]})


@contextlib.contextmanager
def _open_result(path: Path) -> Iterator["xr.Dataset"]:
    """Yield a lazy dataset over a memory map of `path`, so that only the variables that are accessed are read."""
    import netCDF4
    import xarray as xr
    from xarray.backends import NetCDF4DataStore

    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file; name a result that `save` or `jaxbandits run` wrote.")
    with _NETCDF_LOCK:
        try:
            with path.open("rb") as stream:
                # ACCESS_COPY makes a private mapping. FUSE mounts with direct I/O refuse a shared one.
                contents = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
            file = netCDF4.Dataset("result", memory=contents)  # pyright: ignore[reportArgumentType]
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise ValueError(f"{path} is not a whole netCDF file ({reason}).") from None
        with contents, file:
            result = xr.open_dataset(NetCDF4DataStore(file))
            version = result.attrs.get("format_version")
            if version is None:
                raise ValueError(f"{path} is not a jaxbandits result.")
            if version > FORMAT_VERSION:
                raise ValueError(f"{path} has format {version}; upgrade jaxbandits.")
            result.set_close(None)
            yield _restore_names(result)


def _covers(new: "xr.Dataset", old: "xr.Dataset") -> bool:
    """Whether `new` has all of `old`'s variables and labels, as a selection from it would not."""
    labels = (name for name in old.coords if old[name].dims in ((name,), ()))
    return set(old.variables) <= set(new.variables) and all(old[name].isin(new[name].values).all() for name in labels)


def check_replaceable(
    path: Path, specification: str, result: "xr.Dataset | None" = None, *, ignore_labels: bool = False
) -> None:
    """Raise an error if writing this experiment, or this part of it, to `path` would lose data.

    With `ignore_labels`, the same policies under other labels count as the same experiment.
    """
    if not path.exists():
        return
    try:
        with _open_result(path) as existing:
            specifications = specification, existing.attrs["specification"]
            changed = differences(*(map(remove_policy_labels, specifications) if ignore_labels else specifications))
            larger = result is not None and not _covers(result, existing)
            doubtful = result is not None and not is_certain(*specifications)
            if result is not None and doubtful and not changed and not larger:
                same = all(result[name].variable.equals(existing[name].variable) for name in existing.data_vars)
                changed = "" if same else "its runs, from another engine or other versions"
        if not changed and not larger:
            return
        problem = (
            f"holds another experiment, which differs in: {changed}"
            if changed
            else "holds other parts of this experiment"
        )
    except ValueError:
        problem = "exists and is not a result that this version reads"
    raise FileExistsError(f"{path} {problem}. Choose another path, or ask to overwrite it.")


def save(result: "xr.Dataset", path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a result as netCDF that plain xarray opens, completely or not at all.

    The file is built in memory, which takes as many bytes again as `result`.

    Args:
        result: A dataset from `simulate`, or a selection from one.
        path: The file to write.
        overwrite: Whether to replace a file that holds anything else, such as another experiment or other parts of this
            one. Without it, that raises `FileExistsError`.

    >>> import jaxbandits as jb
    >>> result = jb.simulate(jb.Bernoulli([0.5, 0.4, 0.3]), jb.KLCUCB(), horizon=1000, runs=8)
    >>> save(result, "result.nc")
    >>> load("result.nc").identical(result)
    True
    """
    path = Path(path).expanduser()
    if "specification" not in getattr(result, "attrs", ()):
        raise TypeError(
            f"result is a {type(result).__name__} without a specification; give the dataset from `simulate`."
        )
    if not overwrite:
        check_replaceable(path, result.attrs["specification"], result)
    with atomically(path) as temporary_path:
        temporary_path.write_bytes(_serialize_result(result))


def load(path: str | os.PathLike[str]) -> "xr.Dataset":
    """Read a result that `save` wrote, with this version or an earlier one, into memory.

    Args:
        path: The netCDF file to read.

    Returns:
        The `xarray.Dataset` that was saved. The file is closed.
    """
    with _open_result(Path(path).expanduser()) as result:
        if "default_kind" not in result.attrs:
            # The first release had two kinds of regret, and preferred the dynamic one.
            dynamic = any(str(name).startswith("dynamic_regret") for name in result.data_vars)
            result.attrs["default_kind"] = "dynamic_regret" if dynamic else "regret"
        return result.load()
