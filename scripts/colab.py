"""Check that the notebooks' install cell upgrades nothing on Colab's CPU, GPU and TPU images.

`lowest.py` runs this in an environment that has Colab's versions and lacks jaxbandits. The cell calls the real pip, as
a dry run. An accelerator's packages take gigabytes, so only their names and versions are added.
"""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# What each image adds to the environment, or has in another version.
IMAGES = {
    "CPU": {},
    "GPU": {"jax-cuda13-plugin": "0.11.1", "jax-cuda13-pjrt": "0.11.1"},
    "TPU": {"jax": "0.11.2", "jaxlib": "0.11.2", "libtpu": "0.0.50"},
}


def read_install_cell() -> str:
    cells = json.loads((ROOT / "notebooks/1-tour.ipynb").read_text(encoding="utf-8"))["cells"]
    (cell,) = (cell for cell in cells if "install" in cell["metadata"].get("tags", ()))
    return "".join(cell["source"])


def normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def run_pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def create_overlay(image: str, directory: Path) -> None:
    """Fill `directory`, for use on PYTHONPATH and PATH, with the image's packages and its `nvidia-smi`."""
    directory.mkdir()
    for name, version in IMAGES[image].items():
        if name == "jax":
            # Its real metadata says which libtpu the `tpu` extra requires.
            run_pip("install", "--no-deps", "--no-compile", "--target", directory, f"jax=={version}")
            continue
        metadata = directory / f"{normalize_name(name)}-{version}.dist-info/METADATA"
        metadata.parent.mkdir()
        metadata.write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (directory / "nvidia-smi").write_text(f"#!/bin/sh\nexit {0 if image == 'GPU' else 1}\n")
    (directory / "nvidia-smi").chmod(0o755)


def resolve_install_cell(image: str, wheel_directory: Path) -> dict[str, str]:
    """The versions that the cell would install on `image`, by package name."""
    overlay = wheel_directory / image
    create_overlay(image, overlay)
    report = overlay / "report.json"
    variables = {
        "PATH": f"{overlay}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(overlay),
        "PIP_DRY_RUN": "1",
        "PIP_REPORT": str(report),
    }
    subprocess.run(
        [sys.executable, "-c", read_install_cell()], cwd=wheel_directory, env=os.environ | variables, check=True
    )
    entries = json.loads(report.read_text(encoding="utf-8"))["install"]
    return {normalize_name(entry["metadata"]["name"]): entry["metadata"]["version"] for entry in entries}


def main() -> None:
    installed = {normalize_name(distribution.name) for distribution in importlib.metadata.distributions()}
    errors = []
    with tempfile.TemporaryDirectory() as directory:
        run_pip("wheel", "--no-deps", "--wheel-dir", directory, ROOT)
        for image, packages in IMAGES.items():
            versions = resolve_install_cell(image, Path(directory))
            print(f"{image} image installs {versions}")
            if replaced := sorted(versions.keys() & {*installed, *map(normalize_name, packages)}):
                errors.append(f"On the {image} image, the install cell replaces {replaced}.")
    sys.exit("\n".join(errors) or None)


if __name__ == "__main__":
    main()
