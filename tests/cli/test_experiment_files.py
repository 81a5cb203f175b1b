"""Names and value types in experiment files."""

import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

import jaxbandits as jb
from jaxbandits.experiments.experiment import read_experiment


def read_case(top="", environment="means = [0.5, 0.4]", policy='type = "UCB1"'):
    text = f"horizon = 10\nruns = 2\n{top}\n[[environments]]\n{environment}\n[[policies]]\n{policy}\n"
    Path("x.toml").write_text(text, encoding="utf-8")
    (case,) = read_experiment(Path("x.toml")).cases
    return case


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"policy": 'type = "UCB1"\nscale = "1.5"'}, r"policies\[1\]: scale is '1.5'.*without quotes"),
        ({"policy": 'type = "EXP3"\neta = [0.1, "0.2"]'}, "eta is '0.2'"),
        ({"policy": 'type = "Thompson"\nalpha = [["1", "2"]]'}, r"alpha is \['1', '2'\]"),
        ({"policy": 'type = "KLCUCB"\nf = { type = "Plus", scale = "2" }'}, r"policies\[1\].f: scale is '2'"),
        ({"policy": 'type = "custom.py:Custom"\nbonus = "2"'}, "bonus is '2'"),
        ({"top": 'stop = { type = "GLR", delta = "0.1" }'}, "stop: delta is '0.1'"),
        ({"environment": 'file = "arms.csv"\npercent = "false"'}, r"environments\[1\]: percent is 'false'"),
    ],
)
def test_a_quoted_number_or_boolean_is_reported_with_its_key(parts, message):
    Path("custom.py").write_text("import jaxbandits as jb\nclass Custom(jb.UCB1):\n    bonus: float = 1.0\n")
    with pytest.raises(ValueError, match=message):
        read_case(**parts)


def test_klucb_resolves_to_klcucb():
    assert (jb.KLUCB, jb.EmpiricalKLUCB) == (jb.KLCUCB, jb.EmpiricalKLCUCB)
    assert read_case(policy='type = "KLUCB"\nc = 3').job.policies == {"KLCUCB(c=3)": jb.KLCUCB(c=3)}
    assert not hasattr(jb, "KLUCBPlus")


@pytest.mark.parametrize("name", ["café", "हिन्दी", "가격"])
def test_a_case_name_keeps_its_combining_marks(name):
    decomposed = unicodedata.normalize("NFD", name)
    assert read_case(environment=f'name = "{decomposed}/1"\nmeans = [0.5, 0.4]').name == f"{name}_1"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_non_ascii_names_work_in_an_ascii_locale():
    Path("café.csv").write_text("arm,rate\na,0.5\nb,0.4\n")
    read_case('record = { "récompense" = "reward" }', 'file = "café.csv"')
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", "from jaxbandits.cli.main import main; main()", "run", "x.toml"]
    process = subprocess.run(command, env=os.environ | ascii_locale, capture_output=True, encoding="utf-8", check=False)
    assert process.returncode == 0, process.stderr
    assert "| café" in process.stdout
    assert {"café.nc", "x-summary-récompense.csv"} <= {path.name for path in Path("results").iterdir()}
