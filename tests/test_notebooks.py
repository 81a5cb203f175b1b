"""The notebooks run, keep their outputs, and install the package wherever they are opened."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import nbclient
import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

# These replace the sizes in each notebook's cell with the tag "parameters".
SMALL = {
    "horizon": 200,
    "runs": 8,
    "longest": 200,
    "far_horizon": 200,
    "far_runs": 8,
    "problems": 8,
    "side": 2,
    "steps": 2,
}


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))
    return cell


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def figures_in(notebook):
    return sum("image/png" in output.get("data", ()) for output in outputs_of(notebook))


@pytest.mark.slow
@each_notebook
@pytest.mark.exhaustive
def test_a_notebook_runs_and_draws_its_stored_figures(path):
    notebook = nbformat.read(path, 4)
    stored = figures_in(notebook)
    sizes = tagged(notebook, "parameters")
    sizes.source = re.sub(r"(?m)^(\w+) = .*", lambda line: f"{line[1]} = {SMALL[line[1]]}", sizes.source)
    nbclient.NotebookClient(notebook, timeout=300).execute()
    assert figures_in(notebook) == stored > 0


@each_notebook
def test_a_notebook_is_stored_small_and_after_one_clean_run(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert not [x for x in outputs_of(notebook) if x.output_type == "error" or x.get("name") == "stderr"]
    assert path.stat().st_size < 150_000
    assert tagged(notebook, "install").source == install_cell()


def install_cell():
    return tagged(nbformat.read(NOTEBOOKS[0], 4), "install").source


@pytest.mark.parametrize("is_enabled", [False, True])
def test_the_tour_runs_the_check_only_on_request(is_enabled):
    source = tagged(nbformat.read(NOTEBOOKS[0], 4), "check").source
    shell = mock.Mock()
    code = TransformerManager().transform_cell(source.replace("= False", "= True") if is_enabled else source)
    exec(code, {"get_ipython": lambda: shell})
    assert shell.run_line_magic.call_args_list == [mock.call("run", "-m jaxbandits check")] * is_enabled


class Runtime:
    """A machine with these packages and a mock pip, which upgrades an old JAX unless a constraint pins it.

    scripts/colab.py runs the cell with the real pip.
    """

    def __init__(self, monkeypatch, packages, *, gpu=False, uploads=None):
        self.packages, self.gpu, self.requirements, self.pip_error = dict(packages), gpu, [], ""
        # The cell sees these in place of the modules that this process has loaded.
        self.modules = {}
        if uploads is not None:
            self.modules["google.colab"] = SimpleNamespace(files=SimpleNamespace(upload=lambda: self.upload(uploads)))
            monkeypatch.setitem(sys.modules, "google.colab", self.modules["google.colab"])
        monkeypatch.setattr(importlib.metadata, "version", self.version)
        distributions = [SimpleNamespace(metadata={"Name": name}) for name in packages]
        monkeypatch.setattr(importlib.metadata, "distributions", lambda: distributions)
        monkeypatch.setattr(shutil, "which", lambda name: name)
        monkeypatch.setattr(subprocess, "run", self.run)

    def version(self, name):
        if name not in self.packages:
            raise importlib.metadata.PackageNotFoundError(name)
        return self.packages[name]

    def upload(self, names):
        for name in names:
            Path(name).touch()
        return dict.fromkeys(names, b"")

    def run(self, command, **_):
        if command == ["nvidia-smi"]:
            return SimpleNamespace(returncode=0 if self.gpu else 9)
        assert command[1:4] == ["-m", "pip", "install"]
        if "--constraint" in command:
            self.constraints = set(Path(command[command.index("--constraint") + 1]).read_text().split())
            if "jax==0.7.2" in self.constraints:
                return SimpleNamespace(returncode=1, stderr="ResolutionImpossible")
        self.requirements.append(command[-1])
        if not self.pip_error:
            self.packages |= {"jaxbandits": "0.2.0", "jax": "0.11.1"}
        return SimpleNamespace(returncode=bool(self.pip_error), stderr=self.pip_error)

    def run_cell(self, repository=""):
        code = install_cell().replace('REPOSITORY = ""', f"REPOSITORY = {repository!r}").replace("import sys\n", "")
        exec(code, {"sys": SimpleNamespace(modules=self.modules, executable="python")})


CURRENT, OLD = {"jax": "0.11.1"}, {"jax": "0.7.2"}
CUDA_13 = {"jax-cuda13-plugin": "0.11.1", "cuda-bindings": "13.0.3", "nvidia-cuda-nvrtc": "13.0.88"}
WHEEL = "jaxbandits-0.2.0-py3-none-any.whl"


def test_nothing_is_installed_twice(monkeypatch):
    runtime = Runtime(monkeypatch, CURRENT | {"jaxbandits": "0.2.0"})
    runtime.run_cell()
    assert runtime.requirements == []


@pytest.mark.parametrize(
    ("packages", "gpu", "extra"),
    [
        ({}, False, ""),
        ({}, True, "[cuda13]"),
        (CURRENT | {"jax-cuda12-plugin": "0.11.1"}, True, "[cuda12]"),
        (CURRENT | CUDA_13, True, ""),
        (CURRENT | {"jax-cuda13-plugin": "0.11.1"}, False, ""),
        (CURRENT | {"jax-cuda13-plugin": "0.11.1"}, True, "[cuda13]"),
        (CURRENT | {"libtpu": "0.0.50"}, False, ""),
    ],
)
@pytest.mark.parametrize("address", ["https://example.org/x.git", "git+https://example.org/x.git"])
def test_an_address_is_installed_with_the_extra_that_the_runtime_lacks(monkeypatch, packages, gpu, extra, address):
    runtime = Runtime(monkeypatch, packages, gpu=gpu)
    runtime.run_cell(address)
    assert runtime.requirements == [f"jaxbandits{extra} @ git+https://example.org/x.git"]


@pytest.mark.parametrize(("plugin", "gpu", "extra"), [("jax-cuda12-plugin", True, "cuda12"), ("libtpu", False, "tpu")])
def test_an_old_runtime_gets_its_plug_in_and_asks_for_a_restart_until_it_has_one(monkeypatch, plugin, gpu, extra):
    runtime = Runtime(monkeypatch, OLD | {plugin: "0.7.2"}, gpu=gpu, uploads=[WHEEL])
    with pytest.raises(RuntimeError, match=r"jax was upgraded.*Restart session"):
        runtime.run_cell()
    runtime.modules["jax"] = SimpleNamespace(__version__="0.7.2")
    with pytest.raises(RuntimeError, match="Restart session"):
        runtime.run_cell()
    del runtime.modules["jax"]
    runtime.run_cell()
    assert runtime.requirements == [f"jaxbandits[{extra}] @ {Path(WHEEL).resolve().as_uri()}"]


def test_every_installed_version_that_pip_can_parse_is_pinned(monkeypatch):
    packages = {"toolz": "0.12.1", "torch": "2.9.0+cu130", "python-dateutil": "2.9.0.post0", "apt": "2.4ubuntu1"}
    runtime = Runtime(monkeypatch, packages, uploads=[WHEEL])
    runtime.run_cell()
    assert runtime.constraints == {"toolz==0.12.1", "torch==2.9.0+cu130", "python-dateutil==2.9.0.post0"}


@pytest.mark.parametrize("name", [WHEEL, "jaxbandits-0.2.0.tar.gz", "my copy.zip"])
def test_colab_offers_an_upload(monkeypatch, name):
    runtime = Runtime(monkeypatch, CURRENT, uploads=[name])
    runtime.run_cell()
    assert runtime.requirements == [f"jaxbandits @ {Path(name).resolve().as_uri()}"]


def test_the_newest_archive_beside_the_notebook_is_used(monkeypatch):
    runtime = Runtime(monkeypatch, CURRENT)
    runtime.upload([WHEEL, "jaxbandits-main.zip", "other.zip"])
    os.utime(WHEEL, (0, 0))
    runtime.run_cell()
    assert runtime.requirements[0].endswith("/jaxbandits-main.zip")


@pytest.mark.parametrize("uploads", [None, []], ids=["elsewhere", "cancelled"])
def test_with_nothing_to_install_the_cell_says_what_to_do(monkeypatch, uploads):
    with pytest.raises(RuntimeError, match="Set REPOSITORY, or put"):
        Runtime(monkeypatch, CURRENT, uploads=uploads).run_cell()


def test_pips_own_error_is_shown(monkeypatch):
    runtime = Runtime(monkeypatch, CURRENT, uploads=[WHEEL])
    runtime.pip_error = "not a valid wheel"
    with pytest.raises(RuntimeError, match="not a valid wheel"):
        runtime.run_cell()
