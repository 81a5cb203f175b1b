"""The back ends, and which one a device gets."""

from typing import Any, Literal, NamedTuple, get_args

import jax

from jaxbandits.backends import accelerator, cpu
from jaxbandits.numerics.dispatch import Rules

BackendName = Literal["auto", "xla", "cuda", "reference"]
Layout = Literal["thread", "warp"]
"""What plays one run in a CUDA kernel."""


class Backend(NamedTuple):
    """`rules` hold for what XLA compiles. With an `architecture`, the time loop is a CUDA kernel for it."""

    name: str
    rules: Rules
    architecture: int | None = None
    layout: Layout = "thread"

    @property
    def label(self) -> str:
        return self.name if self.architecture is None else f"{self.name} ({self.layout} per run)"

    @property
    def compiler_options(self) -> dict[str, Any]:
        return cpu.COMPILER_OPTIONS if self.rules is cpu.RULES else {}


REFERENCE = Backend("reference", Rules("reference", {}))
CPU = Backend("xla", cpu.RULES)
ACCELERATOR = Backend("xla", accelerator.RULES)


def kernel_backend(architecture: int, layout: Layout) -> Backend:
    return Backend("cuda", accelerator.RULES, architecture, layout)


def xla_backend(device: Any) -> Backend:
    return CPU if device.platform == "cpu" else ACCELERATOR


def check_backend(name: str) -> None:
    if name not in get_args(BackendName):
        raise ValueError(f'backend is {name!r:.80}; give "auto", "xla", "cuda" or "reference".')


def local_devices() -> list[Any]:
    """This process's devices, or the one that `jax.default_device` names."""
    default = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return [default] if isinstance(default, jax.Device) else jax.local_devices(backend=default)
