"""A blend fits the loss that suits its target, keeps constraints, and knows its held-out rows."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.metrics import brier_score_loss, mean_tweedie_deviance
from sklearn.pipeline import make_pipeline

from forestkit import BlendedForestClassifier, BlendedForestRegressor, RandomForestRegressor, load
from forestkit.data.training import ReadOptions, read_training_set
from forestkit.ensemble.blending import fitting, members, ridge, task

N = 2000
RNG = np.random.default_rng(0)
X = RNG.normal(size=(3 * N, 4))
MEANS = np.exp(X[:, 0] + X[:, 1] / 2 - 0.5)
COUNTS = RNG.poisson(MEANS)
TARGETS = {
    "poisson": COUNTS,
    "tweedie": RNG.gamma(RNG.poisson(np.sqrt(MEANS)), np.sqrt(MEANS)),
    "gamma": RNG.gamma(4, MEANS / 4),
    "squared_error": np.maximum(3 + X[:, 0] + X[:, 1] + RNG.normal(size=3 * N) / 2, 0),
}
POWERS = {"squared_error": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}


def blend(**parameters):
    return BlendedForestRegressor(**{"effort": 0.5, "random_state": 0} | parameters)


@pytest.fixture(scope="module", params=TARGETS)
def fitted(request):
    y = TARGETS[request.param]
    return blend(loss=request.param).fit(X[:N], y[:N]), y, POWERS[request.param]


def test_it_is_near_the_true_linear_model_and_knows_its_deviance(fitted):
    model, y, power = fitted
    oracle = TweedieRegressor(power=power, alpha=0).fit(X[:N], y[:N])
    ours, theirs = (mean_tweedie_deviance(y[N:], own.predict(X[N:]), power=power) for own in (model, oracle))
    assert ours < 1.03 * theirs
    assert model.oob_loss_ == pytest.approx(ours, rel=0.08)
    held_out = mean_tweedie_deviance(y[:N], model.oob_prediction_, power=power)
    assert model.summary().steps["calibrated"] == pytest.approx(held_out)


def test_the_report_has_the_deviance(fitted):
    model, y, power = fitted
    report = model.report(X[N:], y[N:])
    deviances = [score for name, score in report.scores.items() if "deviance" in name]
    expected = mean_tweedie_deviance(y[N:], model.predict(X[N:]), power=power)
    assert deviances == [pytest.approx(expected)] * (power > 0)
    assert f"its {model.summary().loss_name} to be" in report.html


def test_nothing_is_negative_or_absurd_and_intervals_cover(fitted):
    model, y, power = fitted
    far = model.predict(X[N:] * 10)
    assert far.min() >= 0
    assert far.max() <= (1 + 1e-12 if power else 2) * y[:N].max()
    low, high = model.predict_interval(X[N:]).T
    assert low.min() >= 0
    assert np.mean((low <= y[N:]) & (y[N:] <= high)) == pytest.approx(0.9, abs=0.025)


def test_files_exports_and_explanations_agree(fitted):
    model, y, _ = fitted
    new = np.vstack([X[-50:], X[:50] * 10])
    model.save(file := io.BytesIO())
    loaded = load(io.BytesIO(file.getvalue()))
    assert_array_equal(loaded.predict_quantiles(new, [0.2, 0.7]), model.predict_quantiles(new, [0.2, 0.7]))
    assert_array_equal(loaded.oob_prediction_, model.oob_prediction_)
    assert_array_equal(loaded.oob_importance(X[:N], y[:N]).mean, model.oob_importance(X[:N], y[:N]).mean)
    explanation = model.explain(new)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), model.predict(new), atol=1e-9)
    session = pytest.importorskip("onnxruntime").InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(None, {"X": new})[0].ravel(), model.predict(new), atol=1e-9)


@pytest.mark.parametrize("loss", ["poisson", "squared_error"])
def test_sql_follows_the_link(loss):
    duckdb = pytest.importorskip("duckdb")
    table = pd.DataFrame(X[:300], columns=[*"abcd"])
    model = blend(loss=loss, effort=0.1).fit(table, COUNTS[:300])
    table *= 3
    found = duckdb.from_df(table).query("t", f"SELECT {model.to_sql('duckdb')} FROM t").fetchall()
    assert_allclose(np.ravel(found), model.predict(table), atol=1e-9)


@pytest.mark.parametrize("name", TARGETS)
def test_auto_finds_the_scale_and_reports_squared_error(name):
    y = TARGETS[name]
    model = blend().fit(X[:N], y[:N])
    assert abs(POWERS[model.summary().loss] - POWERS[name]) <= 0.5
    assert ("logarithmic" in repr(model.summary())) == (name != "squared_error")
    assert model.summary().steps["calibrated"] == pytest.approx(np.mean((model.oob_prediction_ - y[:N]) ** 2))
    assert model.predict(X[N:]).mean() == pytest.approx(y[N:].mean(), rel=0.06)


def test_auto_keeps_the_plain_scale_for_a_sum_whose_noise_grows():
    sums = np.exp(X[:, :3]).clip(max=4).sum(axis=1)
    y = sums * (1 + RNG.normal(size=3 * N) / 100)
    assert blend().fit(np.exp(X[:N]).clip(max=4), y[:N]).summary().loss == "squared_error"


def test_a_quantity_times_a_price_is_near_the_forest_on_the_typical_row():
    table = np.column_stack([np.ceil(np.exp(X[:, 0] + 1)), np.exp(X[:, 1] + 2)])
    y = table.prod(axis=1)
    ours, theirs = (
        np.median(np.abs(model.fit(table[:N], y[:N]).predict(table[N:]) / y[N:] - 1))
        for model in (blend(), RandomForestRegressor(random_state=0))
    )
    assert ours < 1.2 * theirs


def test_absolute_error_predicts_the_median():
    y = 2 * X[:, 0] + np.sin(3 * X[:, 1]) + (noise := np.exp(X[:, 3] + RNG.normal(size=3 * N) / 2))
    model = blend(loss="absolute_error").fit(X[:N, :3], y[:N])
    errors = y[N:] - model.predict(X[N:, :3])
    assert np.mean(errors > 0) == pytest.approx(0.5, abs=0.04)
    assert np.abs(errors).mean() < 1.1 * np.abs(noise - 1).mean()
    assert model.summary().steps["calibrated"] == pytest.approx(np.abs(y[:N] - model.oob_prediction_).mean(), rel=0.02)


def test_a_rate_with_its_exposure_as_weight_gives_the_rate():
    years = RNG.choice([0.05, 3], 3 * N)
    rates = RNG.poisson(MEANS * years) / years
    model = blend(loss="poisson").fit(X[:N], rates[:N], years[:N])
    unweighted = blend(loss="poisson").fit(X[:N], rates[:N])
    errors = [mean_tweedie_deviance(MEANS[N:], own.predict(X[N:]), power=1) for own in (model, unweighted)]
    assert errors[0] < min(0.03, errors[1] / 2)


def test_quantiles_follow_a_skewed_target():
    model = blend().fit(X[:N], TARGETS["gamma"][:N])
    levels = np.array([0.05, 0.5, 0.95])
    found = model.predict_quantiles(X[N:], levels)
    assert_allclose(np.mean(TARGETS["gamma"][N:, None] <= found, axis=0), levels, atol=0.03)
    assert_allclose(np.median(found / MEANS[N:, None], axis=0), stats.gamma.ppf(levels, 4) / 4, rtol=0.1)
    assert (np.diff(model.predict_quantiles(X[N:], np.linspace(0, 1, 21))) >= 0).all()


@pytest.mark.parametrize("place", [N // 2, N - 1], ids=["middle", "largest"])
@pytest.mark.parametrize("name", ["sum", "signed", "price", "product"])
def test_one_target_times_100_harms_few_other_rows(name, place):
    noise = np.random.default_rng(1).normal(size=3 * N)
    y = {
        "sum": 1000 + 300 * X[:, 0] + 200 * X[:, 1] + 10 * noise,
        "signed": X[:, 0] * X[:, 1] + X[:, 2] + noise / 10,
        "price": np.exp(10 + X[:, 0] / 2 + noise / 50),
        "product": np.exp(X[:, 0] + X[:, 1]),
    }[name]
    wild = np.where(np.arange(N) == y[:N].argsort()[place], 100, 1) * y[:N]
    clean, harmed = (np.median(np.abs(blend().fit(X[:N], own).predict(X[N:]) - y[N:])) for own in (y[:N], wild))
    assert harmed < 2 * clean


def test_a_wild_target_does_not_hide_the_important_columns():
    y = np.where(np.arange(500) == 0, 500, X[:500, 0] + X[:500, 1] + X[N : N + 500, 0])
    found = blend().fit(X[:500], y).oob_importance(X[:500], y)
    assert found.is_significant.tolist() == [True, True, False, False]


def test_the_larger_of_a_few_claims_are_not_taken_for_wild():
    y = np.zeros(N)
    y[:6] = 20, 50, 300, 2000, 5000, 9000
    assert blend().fit(X[:N], y).predict(X[N:]).mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize("loss", ["auto", "poisson", "tweedie", "gamma"])
def test_a_large_offset_does_no_harm(loss):
    y = MEANS + X[::-1, 0] / 10
    near, far = (blend(loss=loss).fit(X[:1000], y[:1000] + own).predict(X[N:]) - own for own in (1e3, 1e9))
    assert np.abs(far - y[N:]).mean() < 1.1 * np.abs(near - y[N:]).mean()


@pytest.mark.parametrize("loss", ["auto", "gamma"])
def test_targets_near_zero_do_not_derail_the_gamma_deviance(loss):
    y = np.where(X[::-1, 0] > 0.5, 1e-9, TARGETS["gamma"])
    ratios = blend(loss=loss).fit(X[:N], y[:N]).predict(X[N:]) / (MEANS[N:] * stats.norm.cdf(0.5))
    assert np.abs(np.log(ratios)).mean() < 0.1


def test_outputs_of_very_different_sizes_stay_above_zero():
    predicted = blend(effort=0.1).fit(X[:500], np.outer(COUNTS[:500], [1, 2.0**-600])).predict(X[N:])
    assert predicted.min() == 0
    assert_allclose(predicted[:, 1] * 2.0**600, predicted[:, 0], atol=1e-9)


@pytest.mark.parametrize("loss", ["auto", "poisson", "absolute_error", "classes"])
def test_constraints_hold_against_the_data_and_intervals_are_refused(loss):
    table = pd.DataFrame(X[:N, :3], columns=[*"abc"]).assign(shop=[f"s{code}" for code in RNG.integers(0, 20, N)])
    signal = np.sin(3 * table.a) + table.a * table.c + table.b + table.shop.str.len()
    options = {"monotonic_cst": {"a": 1, "b": -1}, "effort": 0.3, "random_state": 0}
    if loss == "classes":
        model = BlendedForestClassifier(**options).fit(table, signal > 2.5)
    else:
        model = blend(loss=loss, **options).fit(table, RNG.poisson(np.exp(signal / 3)) if loss == "poisson" else signal)
        for method in model.predict_interval, lambda rows: model.predict_quantiles(rows, 0.5):
            with pytest.raises(ValueError, match="cannot keep monotonic_cst"):
                method(table)
    for name, direction in options["monotonic_cst"].items():
        grid = table.iloc[np.repeat(np.arange(40), 200)].assign(**{name: np.tile(np.linspace(-4, 4, 200), 40)})
        values = model.predict_proba(grid)[:, 1] if loss == "classes" else model.predict(grid)
        steps = direction * np.diff(values.reshape(40, 200))
        assert steps.min() >= -1e-12
        assert steps.max() > 0.01 or name == "b"


def wide_problem(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, 700)
    return rng.normal(size=(700, 3000)) + 0.9 * y[:, None] * (np.arange(3000) < 10), y


def test_a_wide_table_is_screened_and_its_loss_is_honest():
    losses = np.zeros(3)
    for seed in range(3):
        table, y = wide_problem(seed)
        model = BlendedForestClassifier(effort=0.3, random_state=0).fit(table[:100], y[:100])
        oracle = make_pipeline(SelectKBest(k=20), LogisticRegression()).fit(table[:100], y[:100])
        tests = [brier_score_loss(y[100:], own.predict_proba(table[100:])[:, 1]) for own in (model, oracle)]
        losses += [*tests, model.oob_loss_]
    assert losses[0] < 1.3 * losses[1]
    assert losses[2] == pytest.approx(losses[0], rel=0.25)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_screening_finds_nothing_in_noise(convert):
    table, _ = wide_problem(0)
    summary = blend(effort=0.1).fit(convert(table[:150, 10:]), y := table[:150, 0] - table[:150, 1]).summary()
    assert summary.member_losses[summary.members.index("screened linear term")] > 0.95 * y.var()


@pytest.mark.parametrize("level", "xyz")
def test_screening_finds_a_category_whichever_level_matters(level):
    numbers = wide_problem(0)[0][:150, 10:410]
    table = pd.DataFrame(numbers).rename(columns=str).assign(kind=np.resize([*"xyz"], 150))
    summary = blend(effort=0.1).fit(table, numbers[:, 0] + 3 * (table.kind == level)).summary()
    assert summary.member_losses[summary.members.index("screened linear term")] < 0.2


def test_the_linear_terms_of_two_members_are_added(monkeypatch):
    def two_linear_members(job):
        first = members.main_member(job, members.EXACT)
        return [members.ForestMember(job, "forest", "best", 1.0), first, first._replace(name="again")]

    monkeypatch.setattr(fitting, "list_members", two_linear_members)
    y = X @ [3, 2, 1, 0] + RNG.normal(size=3 * N)
    model = blend().fit(X[:N], y[:N])
    assert model.summary().weights[1:].min() > 0.1
    assert np.mean((model.predict(X[N:]) - y[N:]) ** 2) < 1.15


def test_the_linear_term_is_a_penalised_poisson_regression(monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", np.array([3.0]))
    monkeypatch.setattr(ridge, "_MIN_PROGRESS", np.inf)
    table = pd.DataFrame({name: RNG.choice([*"pqr"], 400) for name in "ab"})
    indicators = pd.get_dummies(table).to_numpy(float)
    y = RNG.poisson(np.exp(indicators @ [0, 1, 0.5, -1, 0, 0.3]))
    data = read_training_set(table, y, None, replace(ReadOptions("blend", False, None, None), in_forest=True))
    job = task.make_task(task.BlendParams(1.0, 0, 1, 0), data, 0, "poisson")
    for fold, term in enumerate(ridge.fit_linear_terms(job, is_quick=False)):
        rows = job.folds != fold
        oracle = TweedieRegressor(power=1, alpha=3 / rows.sum(), tol=1e-10).fit(indicators[rows], y[rows] / y.mean())
        assert_allclose(np.exp(term.predict(data.matrix)[:, 0]), oracle.predict(indicators), rtol=1e-4)


@pytest.mark.parametrize("classifies", [False, True])
def test_importance_is_near_that_of_permuting_new_rows(classifies):
    table = pd.DataFrame(X, columns=[*"abcd"])
    y = 2 * table.a + table.b * table.c + RNG.normal(size=3 * N) / 2
    y = 1.0 * (y > 0) if classifies else y
    weights = 1.0 * (np.arange(N) % 10 > 0)
    model = (BlendedForestClassifier(random_state=0) if classifies else blend()).fit(table[:N], y[:N], weights)

    def loss(rows):
        return np.mean(((model.predict_proba(rows)[:, 1] if classifies else model.predict(rows)) - y[N:]) ** 2)

    new = table[N:]
    expected = np.array([loss(new.assign(**{name: RNG.permutation(new[name])})) - loss(new) for name in new])
    found = model.oob_importance(table[:N], y[:N])
    assert_allclose(found.mean, expected, rtol=0.25, atol=0.01 * expected.max())
    assert found.is_significant.tolist() == [True, True, True, False]
    assert model.oob_importance(table[:N], y[:N], [["b", "c"]]).names == ["a", "b + c", "d"]
    held_out = model.oob_decision_function_[:, 1] if classifies else model.oob_prediction_
    assert_array_equal(np.isnan(held_out), weights == 0)
    assert np.nanmean((held_out - y[:N]) ** 2) == pytest.approx(loss(new), rel=0.25)
    with pytest.raises(ValueError, match="needs the X and y of the fit"):
        model.oob_importance(table[1 : N + 1], y[1 : N + 1])


def test_the_progress_bar_has_a_total(capsys):
    blend(effort=0.1, verbose=1).fit(X[:200], COUNTS[:200])
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", [1, 0, -2], "of zero or more, but y is -2 in row 2. Use 'squared_error'"),
        ("gamma", [1, 0, 2], "above zero, but y is 0 in row 1. Use 'tweedie'"),
        ("tweedie", [0, 0, 0], "y is all zero"),
        ("absolute_error", [[1, 2]] * 3, "needs one target"),
        ("huber", [1, 2, 3], "loss must be"),
    ],
)
def test_a_target_that_a_loss_cannot_take_is_named(loss, y, message):
    with pytest.raises(ValueError, match=message):
        blend(loss=loss).fit(X[:3], y)


@pytest.mark.parametrize("loss", ["auto", "absolute_error", "poisson", "tweedie", "gamma"])
@pytest.mark.parametrize("n_rows", [1, 5, 13, 45, 300])
@pytest.mark.parametrize("scale", [1e-280, 1, 1e280])
def test_constants_single_events_and_any_scale(loss, n_rows, scale):
    model = blend(loss=loss, effort=0.1)
    assert_allclose(model.fit(X[:n_rows], np.full(n_rows, 3 * scale)).predict(X[-9:]), 3 * scale)
    y = np.where(np.arange(n_rows) == 0, 5, 1 if loss == "gamma" else 0) * scale
    predicted = model.fit(X[:n_rows], y).predict(X[-99:])
    assert 0 <= predicted.min() <= predicted.max() <= 1.3 * y.max()
