"""Runs the examples, and the snippets in the docs."""

import pathlib
import re
import runpy
import shlex
import shutil
import sys

import pytest

from tf2xla_py import cli

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch, registry):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "examples")


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    namespace = {"__name__": "snippet"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("tf2xla "):
            assert not cli.main(shlex.split(line, comments=True)[1:]), line
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("demo", r"(?s)convolution.*drawn: (\[.*\])\nread:  \1"),
        ("build_graph", r"\(2, 4\)"),
        ("fused_convolution", "1 convolution"),
        ("mapped_binary_op", r"\[\[0.125 0.5 +1.5 *\]"),
        ("read_hlo", "rows of HLO"),
        ("fine_tune", r"before: [0-5]?\d%\nafter: (9\d|100)%"),
        ("tf1_rnn", r"(?s)as TensorFlow: True.*gradient"),
    ],
)
def test_example(name, says, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(f"examples/{name}.py", run_name="__main__")
    assert re.search(says, capsys.readouterr().out)
