import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forestkit
from forestkit.cli import main, reading

N = 240
RNG = np.random.default_rng(0)
HOMES = pd.DataFrame(
    {
        "zip": RNG.choice(["01234", "00501", "10001"], N),
        "town": RNG.choice(["Malmö", "#1 Bay", 'The "Oaks", East', "O'Hare"], N),
        "area": RNG.uniform(30, 200, N).round(2),
        "sold": pd.Timestamp("2020-01-13") + pd.to_timedelta(RNG.permutation(N), "D"),
    }
)
HOMES["price"] = (HOMES.area / 10 + 5 * (HOMES.zip == "01234") + 2 * RNG.normal(size=N)).round(2)
X = HOMES.drop(columns="price")
FIT = "fit homes.csv --target price --output model.fk"


@pytest.fixture(autouse=True)
def in_a_folder_with_homes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HOMES.to_csv("homes.csv", index=False)


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        assert main(command.split()) == status
        return capsys.readouterr()

    return run


def forest():
    return forestkit.RandomForestRegressor(shrinkage="oob", random_state=0).fit(X, HOMES.price)


def cells(path):
    return list(csv.reader(io.StringIO(Path(path).read_bytes().decode(), newline="")))


def test_compare_gives_the_librarys_result(run):
    result = forestkit.compare(HOMES.drop(columns="town"), "price", "all", time="sold")
    lines = run("compare homes.csv --target price --ignore town --time sold").out.splitlines()
    assert [line[:48] for line in lines[2:7]] == [line[:48] for line in repr(result).splitlines()[2:7]]
    assert lines[7:] == repr(result).splitlines()[7:]


SAVED = {
    "plain": ({}, ""),
    "german": ({"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"}, "--encoding cp1252"),
    "excel": ({"encoding": "utf-8-sig", "lineterminator": "\r\n"}, ""),
    "unicode text": ({"sep": "\t", "encoding": "utf-16"}, "--encoding utf-16"),
    "quoted": ({"quoting": csv.QUOTE_ALL}, ""),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_librarys_model_and_keeps_its_cells(form, run):
    options, flags = SAVED[form]
    HOMES.to_csv("homes.csv", index=False, **options)
    run(f"{FIT} {flags}")
    run(f"predict model.fk homes.csv --output scored.csv {flags}")
    with open("homes.csv", encoding=options.get("encoding", "utf-8"), newline="") as file:
        assert [row[:-1] for row in cells("scored.csv")] == list(csv.reader(file, delimiter=options.get("sep", ",")))
    assert cells("scored.csv")[0][-1] == "prediction"
    assert_array_equal([float(row[-1]) for row in cells("scored.csv")[1:]], forest().predict(X))


def test_parquet_keeps_its_types_and_a_path_is_taken_as_it_is(run):
    Path("year=2020").mkdir()
    HOMES.to_parquet("year=2020/homes.parquet")
    HOMES.to_csv("year=2020/homes[1].csv", index=False)
    HOMES[:9].to_csv("year=2020/homes1.csv", index=False)
    assert "Rows: 240. Columns: 4." in run("fit year=2020/homes[1].csv --target price --output model.fk").out
    run("fit year=2020/homes.parquet --target price --output model.fk")
    run("predict model.fk year=2020/homes.parquet --output scored.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("scored.parquet"), HOMES.assign(prediction=forest().predict(X)))


@pytest.mark.parametrize("gap", ["", "NA", " "])
def test_rows_without_a_target_are_dropped_and_counted(gap, run):
    text = pd.concat([HOMES, HOMES[:7].assign(price=gap)]).to_csv(index=False)
    Path("homes.csv").write_text(f"Homes, sold in 2020,,,\n\n{text}", "utf-8")
    assert "Dropped 7 of 247 rows" in run(f"{FIT} --skip 2").err
    assert_array_equal(forestkit.load("model.fk").predict(X), forest().predict(X))


def test_a_label_is_no_formula_and_probabilities_follow(run):
    labels = np.array(["=1+1", "@A1", "-5", "None"])[np.digitize(HOMES.price, [8, 12, 16])]
    X.assign(price=labels).to_csv("homes.csv", index=False)
    assert "'None' counts as a class" in run(f"{FIT} --model tree").err
    scored = pd.read_csv(io.StringIO(run("predict model.fk homes.csv").out), keep_default_na=False)
    model = forestkit.load("model.fk")
    safe = {"=1+1": "'=1+1", "@A1": "'@A1", "-5": "-5", "None": "None"}
    assert scored.prediction.tolist() == [safe[label] for label in model.predict(X)]
    assert set(scored.prediction) == set(safe.values())
    assert_allclose(scored[[f"probability_{label}" for label in model.classes_]], model.predict_proba(X))


@pytest.mark.parametrize(
    "labels",
    [["3G", "4G"], ["12 months", "24 months", "36 months"], ["01", "1"], ["7", "8"], ["1" * 20, "1" * 19 + "2"]],
    ids=str,
)
def test_labels_and_identifiers_keep_their_spelling(labels, run):
    codes = np.arange(N) % len(labels)
    pd.DataFrame({"id": [f"8944{code:016}" for code in codes], "price": np.array(labels)[codes]}).to_csv(
        "homes.csv", index=False
    )
    run(FIT)
    run("predict model.fk homes.csv --output scored.csv")
    assert [row[2] for row in cells("scored.csv")[1:]] == [row[1] for row in cells("homes.csv")[1:]]


def test_a_stored_index_may_be_the_time_and_a_late_class_does_not_stop_the_fit(run):
    labels = np.where(HOMES.sold == HOMES.sold.max(), "new", np.where(HOMES.price > 12, "dear", "cheap"))
    HOMES.assign(price=labels).set_index("sold").to_parquet("homes.parquet")
    result = run("fit homes.parquet --target price --output model.fk --time sold")
    assert "leave out 1 rows" in result.err
    assert "On 39 rows" in result.out
    assert forestkit.load("model.fk").n_classes_ == 3


def test_each_column_with_new_levels_is_warned_of_once(run, monkeypatch):
    table = HOMES.assign(x1=HOMES.town, x2=HOMES.town)
    table.to_csv("homes.csv", index=False)
    run(FIT)
    monkeypatch.setattr(reading, "_CELLS_PER_BATCH", 70)
    table.assign(x1=HOMES.area.astype(str) + "?", x2="Paris").to_csv("homes.csv", index=False)
    assert [line.split("'")[1] for line in run("predict model.fk homes.csv").err.splitlines()] == ["x1", "x2"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_stays_one(run):
    run(FIT)
    HOMES[:3].to_csv("new.csv", index=False)
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), encoding="utf-8") as pipe:
        run("predict model.fk new.csv --output pipe")
        assert pipe.read() == run("predict model.fk new.csv").out


def test_batches_keep_their_order_and_a_late_fault_leaves_the_old_output(run, monkeypatch):
    run(FIT)
    whole = run("predict model.fk homes.csv").out
    monkeypatch.setattr(reading, "_CELLS_PER_BATCH", 35)
    run("predict model.fk homes.csv --output scored.csv")
    assert Path("scored.csv").read_text("utf-8") == whole
    HOMES.assign(area=HOMES.area.astype(object).where(HOMES.index != 200, "big")).to_csv("homes.csv", index=False)
    assert (
        "first 196 rows: Column 'area' of X holds 'big' in row 4"
        in run("predict model.fk homes.csv --output scored.csv", 1).err
    )
    assert Path("scored.csv").read_text("utf-8") == whole
    assert sorted(path.name for path in Path().iterdir()) == ["homes.csv", "model.fk", "scored.csv"]


def test_a_file_with_only_a_header_gets_only_a_header(run):
    run(FIT)
    X[:0].to_csv("new.csv", index=False)
    assert run("predict model.fk new.csv").out == "zip,town,area,sold,prediction\n"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--groups town", "Out of bag, on 240"),
        ("--model blend", "On 48 rows that seem to be new"),
        ("--time sold --ignore sold", "On 40 rows that seem to be new"),
        ("--model tree", "are the training rows"),
    ],
)
def test_the_report_says_which_rows_it_scored(flags, said, run):
    assert said in run(f"{FIT} --report report.html {flags}").out
    assert said in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("fit none.csv --target price --output model.fk", "none.csv is not a file"),
        ("fit homes.csv --target Price --output model.fk", "Did you mean 'price'"),
        (f"{FIT} --ignore size", "--ignore is 'size'"),
        (f"{FIT} --ignore zip town area sold", "no column left"),
        (f"{FIT} --time town", "dates or numbers"),
        (f"{FIT} --encoding klingon", "unknown encoding"),
        (f"{FIT} --report nowhere/report.html", "folder does not exist"),
        ("fit homes.csv --target price --output homes.csv", "named twice"),
        ("fit latin.csv --target price --output model.fk", "--encoding"),
        ("fit ragged.csv --target price --output model.fk", "line 242 has more cells"),
        ("fit german.csv --target price --output model.fk", "the points in 'income' could mark thousands"),
        ("fit typo.csv --target price --output model.fk", "holds '4,o' among numbers"),
        ("fit homes.csv --target sold --output model.fk", "in most rows"),
        ("fit wide.csv --target price --output model.fk", "--encoding"),
        ("fit mixed.csv --target price --output model.fk", "line end"),
        ("fit text.parquet --target price --output model.fk", "Cannot read text.parquet"),
        ("compare homes.csv --target price --scoring f2", "scoring must be"),
        ("predict homes.csv latin.csv --output model.fk", "not a model"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(command, said, run):
    Path("model.fk").write_bytes(b"earlier")
    Path("text.parquet").write_bytes(b"a,b")
    HOMES.to_csv("latin.csv", index=False, encoding="latin-1")
    Path("ragged.csv").write_bytes(Path("homes.csv").read_bytes() + b"1,2,3,4,5,6\n")
    Path("german.csv").write_bytes(b"income;price\n987;1,5\n53.054;2,25\n")
    Path("mixed.csv").write_bytes(Path("homes.csv").read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n", 9))
    Path("typo.csv").write_text("x,price\n" + "".join(f"1,{n}.5\n" for n in range(20)) + '2,"4,o"\n')
    HOMES.to_csv("wide.csv", sep="\t", index=False, encoding="utf-16")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (line,) = run(command, 1).err.splitlines()
    assert said in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_module_runs_and_a_wrong_option_gets_one_line():
    result = subprocess.run([sys.executable, "-m", "forestkit", "fit", "homes.csv"], capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.splitlines() == [
        "forestkit fit: error: the following arguments are required: --target, --output. See forestkit fit --help."
    ]


def test_a_blends_report_is_not_flattered_by_copied_rows(run):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 4)), columns=[*"abc", "price"])
    table["price"] += np.sign(table.a * table.b)  # Half of the variance is noise, so no honest R² is far above 0.5.
    pd.concat([table] * 3).to_csv("homes.csv", index=False)
    *_, last = run(f"{FIT} --model blend --report report.html").out.splitlines()
    name, r2, _ = last.split()
    assert name == "R²"
    assert 0.2 < float(r2) < 0.55
