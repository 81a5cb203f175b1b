"""Compile CUDA C with NVRTC, which needs neither a GPU nor a driver."""

import functools
import re

from jaxbandits.backends.cuda.program import Unsupported

# XLA divides and takes roots to the same 2 units of rounding, and flushes subnormal numbers on a CPU too.
_OPTIONS = ("--prec-div=false", "--prec-sqrt=false", "--ftz=true", "--std=c++17", "-w")
# Later GPUs compile the PTX of an H100 for themselves.
_NEWEST_TARGET = 90
# A driver refuses PTX that claims a later version than its own. The kernels need nothing after CUDA 11.8's.
_PTX_VERSION = b".version 7.8"


@functools.lru_cache(64)
def compile_source(source: str, architecture: int, *, machine_code: bool = False) -> bytes:
    """PTX for a GPU of this compute capability, such as 75 for a T4; or, for inspection, its cubin."""
    try:
        from cuda.bindings import nvrtc  # pyright: ignore[reportAttributeAccessIssue]

        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    except (ImportError, RuntimeError) as error:
        raise Unsupported(f"NVRTC is missing ({error}); install this package's cuda13 extra") from None
    target = f"sm_{architecture}" if machine_code else f"compute_{min(architecture, _NEWEST_TARGET)}"
    options = [option.encode() for option in (f"--gpu-architecture={target}", *_OPTIONS)]
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    part = "ProgramLog" if failed else "CUBIN" if machine_code else "PTX"
    _, size = getattr(nvrtc, f"nvrtcGet{part}Size")(program)
    data = bytes(size)
    getattr(nvrtc, f"nvrtcGet{part}")(program, data)
    nvrtc.nvrtcDestroyProgram(program)
    if failed:
        raise Unsupported(f"NVRTC could not compile its kernel: {data.decode():.500}")
    return data if machine_code else re.sub(rb"\.version \d+\.\d+", _PTX_VERSION, data.rstrip(b"\0"), count=1)
