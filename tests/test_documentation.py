"""Every example, and every snippet in the manual, runs."""

import asyncio
import re
import runpy
from pathlib import Path

import httpx
import make_reference
import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if SNIPPET.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*Any type hint:UserWarning")  # MLflow warns of its own code as it is imported.
@pytest.mark.filterwarnings("ignore:codecs.open:DeprecationWarning:mlflow")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in SNIPPET.findall(page.read_text("utf-8")):
        if "import onnxruntime" in snippet:
            pytest.importorskip("onnxruntime")
        exec(compile(snippet, page.name, "exec"), names)


def test_the_web_handler_runs_by_itself_answers_and_names_bad_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    training, handler, *_ = SNIPPET.findall((ROOT / "docs/deploying.md").read_text("utf-8"))
    exec(training, {})
    Path("app.py").write_text(handler, "utf-8")
    names = runpy.run_path("app.py")

    async def post(record):
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(names["app"]), base_url="http://localhost"
        ) as client:
            return await client.post("/predict", json=[record])

    assert asyncio.run(post({"amount": 200, "job": "employed", "issued": "2024-01-03"})).json() == ["good"]
    refusal = asyncio.run(post({"amount": 200, "issued": None}))
    assert refusal.status_code == 422
    assert "lacks the key 'job'" in refusal.text


def test_the_reference_is_current():
    assert make_reference.PAGE.read_text("utf-8") == make_reference.make_page(), "Run python docs/make_reference.py."


@pytest.mark.parametrize("kind", make_reference.ESTIMATORS, ids=lambda kind: kind.__name__)
def test_the_reference_has_every_fitted_attribute_and_method(kind):
    extra = {"ccp_alpha": "cv"} if "Decision" in kind.__name__ else {"bootstrap": True, "oob_score": True}
    model = kind(**({} if "Blended" in kind.__name__ else extra)).fit(pd.DataFrame({"a": range(20)}), [0, 1] * 10)
    assert {name for name in vars(model) if name.endswith("_") and name[0] != "_"} == set(kind._attributes)
    described = {re.match(r"`(\w+)", call)[1] for call, _ in make_reference.members(kind)} | set(model.get_params())
    inherited = {name for name in dir(kind) if name.startswith(("_", "set_", "get_params", "get_metadata"))}
    assert set(dir(kind)) - described - inherited <= {"score", "class_weight"}


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [title.lower().replace(" ", "-") for title in titles]


def test_the_architecture_names_modules_that_exist():
    paths = re.findall(
        r"`((?!tests|docs)[a-z_]+/[a-z_/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text("utf-8")
    )
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / "forestkit" / path).exists()] == []


@pytest.mark.filterwarnings("ignore:.*never out of bag")
@pytest.mark.parametrize(
    ("family", "kind"), [(family, kind) for family, kinds in make_reference.FAMILIES.items() for kind in kinds]
)
def test_each_method_in_the_table_works_and_each_refusal_says_why(family, kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    y = {"time": X[:, 0] ** 2, "event": X[:, 1] < 1} if family == "survival" else (X[:, 0] > 0).astype(int)
    small = {"n_estimators": 20, "effort": 0.1, "store_targets": True, "random_state": 0}
    model = kind(**{name: value for name, value in small.items() if name in kind().get_params()}).fit(X, y)
    arguments = dict.fromkeys(["score", "report", "oob_importance", "oob_curve"], (X, y))
    arguments |= dict.fromkeys(["rules", "to_onnx", "to_treelite"], ())
    arguments |= {"partial_dependence": (X, 0), "predict_quantiles": (X, [0.5]), "similar_rows": (X, X)}
    arguments |= {"to_sql": ["duckdb"]}
    for method in set(make_reference.METHODS) - {"save"}:
        if (method, family) in make_reference.REFUSED:
            with pytest.raises(ValueError, match="linear term or a link"):
                getattr(model, method)()
        elif kind in make_reference.owners_of(method, family):
            member = getattr(model, method)
            assert (member if method.endswith("_") else member(*arguments.get(method, [X]))) is not None
