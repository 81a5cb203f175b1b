"""Which back ends share a generator, and which one `auto` takes."""

from typing import Any

from jaxbandits.backends.choice import BackendName
from jaxbandits.backends.cuda import device as cuda_device
from jaxbandits.cli.check.cases import Case
from jaxbandits.execution.job import Job


def share_generator(first: BackendName, second: BackendName, device: Any) -> bool:
    """The reference back end always uses the CPU's generator, and the others use their device's."""
    return "reference" not in (first, second) or (device.platform == "cpu" and cuda_device.architecture(device) is None)


def describe_auto(case: Case, device: Any) -> str:
    """The back end that `auto` takes, with the reason if an NVIDIA GPU does not get the kernel."""
    backend = Job.of(**case.build_arguments()).drivers()[0].backend
    if backend.name == "cuda" or cuda_device.architecture(device) is None:
        return backend.label
    try:
        kernel = Job.of(**case.build_arguments(), backend="cuda").drivers()[0].backend
    except ValueError as error:
        return f"{backend.label} [{error}]"
    return f"{backend.label} [the problem exceeds auto's size limit for {kernel.label}]"
