import errno
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from jaxbandits import files
from jaxbandits.execution import memory
from jaxbandits.results import latex

GIB = 2**30


def python(code, **variables):
    environment = os.environ | variables
    return subprocess.Popen([sys.executable, "-c", code], env=environment, stderr=subprocess.PIPE, text=True)


def finish(*processes):
    try:
        errors = [process.communicate(timeout=120)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), errors
    return errors


LATE = """
import pathlib, time, types, jax, numpy as np
from jaxbandits.execution import cluster
cluster.join({address!r}, None, None)
cluster.first_process_decides(lambda: 0)
exchange, done = cluster._exchange, pathlib.Path("done")
def impatient(data):
    assert done.exists(), "A collective, which has a time limit, would have waited."
    return exchange(data)
cluster._exchange = impatient
if jax.process_index() == 1:
    time.sleep(1)
    done.touch()
job = types.SimpleNamespace(tiles=lambda: iter("ab"))
pieces = cluster.all_pieces(job, [dict(x=np.array(jax.process_index()))])
assert [(tile, piece["x"]) for tile, piece in pieces] == [("a", 0), ("b", 1)]
"""


@pytest.mark.slow
def test_mpi_processes_join_and_wait_for_a_late_one_outside_any_collective():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    local = {"GLOO_SOCKET_IFNAME": "lo", "JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_PLATFORMS": "cpu"}
    code = LATE.format(address=address)
    finish(*(python(code, PMI_SIZE="2", PMI_RANK=rank, MPI_LOCALRANKID=rank, **local) for rank in "01"))


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_living_job_keeps_its_folder_and_a_dead_one_does_not(monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    monkeypatch.setattr(files, "_LEASE_SECONDS", 0.5)
    lease = Path("work/.process-0.lease")
    with files.exclusive(Path("work")):
        claim = lease.read_text()
        with pytest.raises(BlockingIOError, match=r"\.process-0\.lease"), files.exclusive(Path("work")):
            pass
    # What a job leaves when it is killed on another host.
    lease.write_text(claim.replace(socket.gethostname(), "elsewhere"))
    with files.exclusive(Path("work")):
        assert "elsewhere" not in lease.read_text()


@pytest.mark.parametrize(
    "contents",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/memory.max": 900,
            "sys/fs/cgroup/job/memory.current": 500,
            "sys/fs/cgroup/job/memory.stat": "anon 400\ninactive_file 70\nactive_file 30",
        },
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 900,
            "sys/fs/cgroup/memory/memory.usage_in_bytes": 500,
            "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 100",
        },
    ],
)
def test_a_control_groups_limit_is_seen(monkeypatch, tmp_path, contents):
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    assert memory.available_bytes() == 500


@pytest.mark.parametrize("settings", [{"MEM_PER_NODE": 2048}, {"MEM_PER_CPU": 512, "CPUS_ON_NODE": 4}])
def test_slurms_limit_is_seen(monkeypatch, tmp_path, settings):
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    machine, own = psutil.virtual_memory()._replace(available=64 * GIB), psutil.Process().memory_info()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: own._replace(rss=GIB // 2))
    for name, value in settings.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert memory.available_bytes() == 1.5 * GIB


CUT_OFF = """
import pathlib, jax
from jaxbandits.cli.cache import replace_cut_off_entries
replace_cut_off_entries(pathlib.Path("cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def double(x):
    return 2 * x
jax.jit(double)(1.0)
(entry,) = pathlib.Path("cache").glob("jit_double-*")
entry.write_bytes(entry.read_bytes()[:20])
jax.clear_caches()
assert jax.jit(double)(1.0) == 2
jax.clear_caches()
jax.config.update("jax_raise_persistent_cache_errors", True)
assert jax.jit(double)(1.0) == 2 and entry.stat().st_size > 20
"""


def test_a_cut_off_compiled_program_is_replaced_without_a_warning():
    (errors,) = finish(python(CUT_OFF, JAX_COMPILATION_CACHE_DIR="cache"))
    assert "compilation cache" not in errors


def test_labels_become_latex():
    assert latex.escape("ε-greedy") == r"$\varepsilon$-greedy"
    assert latex.escape("*KL-UCB⁺⁺, c₀") == r"{*}KL-UCB\textsuperscript{++}, c\textsubscript{0}"
    assert latex.escape("Cappe\u0301 5%") == r"Capp\'{e} 5\%"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdfLaTeX is not installed")
def test_pdflatex_compiles_any_label():
    labels = ["*best", "[1]", *map(chr, [*range(0x500), *range(0x2000, 0x2300), 0x2605, 0x4E2D, 0x1F600])]
    tables = (f"\\begin{{tabular}}{{l}}a \\\\\n{latex.escape(label)} \\\\\n\\end{{tabular}}\n\n" for label in labels)
    document = f"\\documentclass{{article}}\\begin{{document}}\n{''.join(tables)}\\end{{document}}"
    Path("labels.tex").write_text(document, encoding="utf-8")
    done = subprocess.run(["pdflatex", "-draftmode", "-interaction=nonstopmode", "labels.tex"], capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:]
