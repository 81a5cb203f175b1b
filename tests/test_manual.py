"""The examples of the manual run."""

import re
from pathlib import Path

import pytest

import jaxbandits as jb
from jaxbandits.experiments.experiment import read_experiment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.usual_promotion
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
@pytest.mark.exhaustive(but=["backends.md", "engines.md", "results.md"])
def test_a_pages_examples_run(page):
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    assert names["jb"] is jb
    for block in blocks(page, "toml"):
        Path("example.toml").write_text(block)
        assert read_experiment(Path("example.toml")).cases


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_bounds_exist(page):
    text = page.read_text("utf-8")
    assert all((page.parent / target).exists() for target in re.findall(r"\]\(([\w./-]+)[)#]", text))
    assert all(hasattr(jb.bounds, name) for name in re.findall(r"`bounds\.(\w+)", text))


def test_the_reference_lists_every_public_name_once():
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api-*.md"))
    assert sorted(re.findall(r"^::: jaxbandits\.(\w+)$", text, re.MULTILINE)) == sorted(jb.__all__)
