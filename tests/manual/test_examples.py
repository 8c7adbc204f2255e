"""Every example runs, and so does every Python block of the README and the manual."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import hierlearn as hl
from tests import shared
from tests.helpers import SEED

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if "```python" in page.read_text()
]
EXPECTED = {
    "ab_test": "Whole population",
    "informed_prior": "informed",
    "study_plan": "null_power",
    "aggregation_bias": "hierarchical",
    "closed_forms": "1/13",
    "crossed_design": "unrelated - related was",
    "individual_differences": "from the trials",
    "ladder": "M4 interaction: b - a",
    "pipeline_search": "(Days|Subject)",
    "quickstart": "log_ml_se",
    "reed_frogs": "partial pooling",
    "regression": "JZS Bayes factor",
    "subliminal_priming": "t-test not significant",
    "sudden_learning": "reliable\nall_at_once",
}
SLOW = ("subliminal_priming", "sudden_learning")
pytestmark = pytest.mark.filterwarnings("ignore:(waic|WAIC).* is unreliable")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    yield example
    plt.close("all")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW))
        for name in sorted(
            {script.stem for script in ROOT.glob("examples/*.py")} - {"stroop", "naming"}
        )
    ],
)
def test_example(name, run):
    output = run(name)
    assert EXPECTED[name] in output and " ... " not in output  # as pandas marks hidden columns


@pytest.mark.slow
def test_the_learning_example_accepts_a_csv(run):
    hl.datasets.make_learning(5, 3, curve="exponential", random_state=SEED).to_csv("learning.csv")
    assert run("sudden_learning", "learning.csv").splitlines()[1].startswith("exponential")


def test_the_priming_example_accepts_a_csv(run):
    hl.datasets.make_priming(12, 60, random_state=SEED).to_csv("priming.csv")
    assert "probably at chance" in run("subliminal_priming", "priming.csv")


@pytest.mark.slow
def test_a_factorial_analysis_in_twenty_lines(run):
    print(output := run("naming", shared.path("data/naming.csv")))
    assert "(word - nonword) x (naming - lexdec)" in output and "task:stimulus:frequency" in output
    assert max(map(len, output.splitlines())) <= 100
    assert len((ROOT / "examples/naming.py").read_text().splitlines()) <= 20
    assert Path("naming_means.png").stat().st_size > 10_000


def test_stroop_in_fifteen_lines(run):
    output = run("stroop", shared.path("data/stroop.csv"))
    print(output)
    assert float(re.search(r"incongruent - congruent\s+(\S+)", output)[1]) == pytest.approx(
        65, abs=2
    )
    assert len((ROOT / "examples/stroop.py").read_text().splitlines()) <= 15
    assert Path("stroop_shrinkage.png").stat().st_size > 10_000


@pytest.mark.filterwarnings("error")
def test_a_newcomer_meets_no_warning(run):
    run("quickstart")
    for page in ("README.md", "docs/getting-started.md"):
        test_page(ROOT / page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.usefixtures("run")
def test_page(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    Path("page.py").write_text("\n".join(blocks))
    runpy.run_path("page.py")
