"""On a real cluster of worker processes on this machine."""

import os
import sys

import cloudpickle
import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin, get_task_stream
from numpy.testing import assert_array_equal
from samples import smooth_problem
from sklearn.model_selection import cross_val_score

from forestkit import BlendedForestRegressor, RandomForestClassifier, RandomForestRegressor, load
from forestkit.ensemble import fit_sharded

NUMBERS, Y = smooth_problem(0, 9000)
X = pd.DataFrame(NUMBERS, columns=list("abcde")).assign(band=np.digitize(NUMBERS[:, 1], [-1, 0, 1]).astype(str))
# Sorted by label, so that the partitions disagree on the classes, and on the levels of one column.
SORTED = X.assign(
    hint=np.where(Y > 1.5, "high", None), id="c" + X.index.astype(str), y=np.digitize(Y, [-1, 1]).astype(str)
).sort_values("y")

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Running on a single-machine scheduler")


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_port": 0,
    }
    with (
        LocalCluster(scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"}, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_a_blend_grows_its_forests_on_the_cluster(client):
    blend = BlendedForestRegressor(effort=0.1, random_state=0, n_jobs=-1)
    expected = blend.fit(X, Y).predict(X)
    with joblib.parallel_config("dask"), get_task_stream(client) as stream:
        blend.fit(X, Y)
    assert any("grow_batch" in task["key"] for task in stream.data)
    assert_array_equal(blend.predict(X), expected)


def plain_fit():
    return RandomForestRegressor(8, max_features=2, random_state=0, n_jobs=-1).fit(X, Y).predict(X)


def sharded_fit():
    table = dd.from_pandas(SORTED, npartitions=6, sort=False)
    return fit_sharded(RandomForestClassifier(30, random_state=0), table.drop(columns="y"), table["y"], shard_rows=3000)


def test_dask_gives_the_bits_of_threads_and_each_worker_gets_the_ranks_once(client):
    def count_shared(dask_scheduler):
        prefix = dask_scheduler.task_prefixes.get("identity")
        return 0 if prefix is None else prefix.state_counts["memory"]

    n_before = client.run_on_scheduler(count_shared)  # Other tests use the cluster too.
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    expected = plain_fit()
    with joblib.parallel_config(backend="dask"):
        assert_array_equal(plain_fit(), expected)
    transfers = client.run(
        lambda dask_worker: [key for entry in dask_worker.transfer_incoming_log for key in entry["keys"]]
    )
    assert client.run_on_scheduler(count_shared) == n_before + 1
    assert sum(map(len, transfers.values())) <= 1


def test_a_sharded_forest_is_an_ordinary_one_and_does_not_depend_on_the_workers(client, tmp_path):
    forest, features = sharded_fit(), SORTED.drop(columns="y")
    with dask.config.set(scheduler="synchronous"):
        assert_array_equal(sharded_fit().predict_proba(features), forest.predict_proba(features))
    assert (len(forest), forest.classes_.tolist()) == (30, ["0", "1", "2"])
    for tree in forest:
        assert tree.root.weight == pytest.approx(3000, abs=6)
        assert tree.root.value == pytest.approx(SORTED.y.value_counts(normalize=True).sort_index().to_numpy(), abs=0.05)
    numbers, y = smooth_problem(1, 3000)
    new = pd.DataFrame(numbers, columns=list("abcde")).assign(band=np.digitize(numbers[:, 1], [-1, 0, 1]).astype(str))
    new, labels = new.assign(hint=np.where(y > 1.5, "high", None), id="new"), np.digitize(y, [-1, 1]).astype(str)
    forest.save(tmp_path / "model.fk")
    whole = RandomForestClassifier(30, random_state=0).fit(features, SORTED.y)
    assert load(tmp_path / "model.fk").score(new, labels) > whole.score(new, labels) - 0.015
    with pytest.raises(ValueError, match=r"oob_curve .* fit_sharded"):
        forest.oob_curve(features, SORTED.y)


@pytest.mark.parametrize(("method", "settings"), [("p2p", {}), ("disk", {"scheduler": "threads"})])
def test_rows_keep_their_targets_through_a_merge(client, method, settings):
    keys = np.arange(len(Y))
    left, right = (
        dd.from_pandas(part.assign(key=keys), npartitions=12) for part in (X[["a"]], pd.DataFrame({"y": X.a}))
    )
    merged = left.merge(right, on="key", shuffle_method=method, broadcast=False)
    with dask.config.set(settings):
        forest = fit_sharded(RandomForestRegressor(4), merged[["a"]], merged["y"], shard_rows=5000)
    assert forest.score(X[["a"]], X.a) > 0.999


class DieOnce(WorkerPlugin):
    """The first worker that starts to grow trees ends its own process."""

    def __init__(self, mark):
        self.mark = mark

    def transition(self, key, start, finish, **_):
        if finish == "executing" and "_grow" in str(key) and not self.mark.exists():
            self.mark.touch()
            os._exit(1)


@pytest.mark.parametrize("fit", [plain_fit, lambda: sharded_fit().predict_proba(SORTED)], ids=["plain", "sharded"])
def test_a_lost_worker_changes_nothing(client, tmp_path, fit):
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    client.wait_for_workers(2)
    with joblib.parallel_config(backend="dask"):
        expected = fit()
        client.register_plugin(DieOnce(tmp_path / "died"), name=str(tmp_path))
        assert_array_equal(fit(), expected)
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize(
    "parameters",
    [
        {"oob_score": True},
        {"n_estimators": "auto"},
        {"shrinkage": "oob"},
        {"store_targets": True},
        {"warm_start": True},
        {"n_estimators": 2},
    ],
    ids=str,
)
def test_what_shards_cannot_give_is_refused_by_name(parameters):
    table = dd.from_pandas(X, npartitions=2)
    with dask.config.set(scheduler="synchronous"), pytest.raises(ValueError, match=next(iter(parameters))):
        fit_sharded(RandomForestRegressor(**parameters), table, table["a"], shard_rows=1000)


def test_bad_rows_are_named_by_partition_and_plain_fit_points_to_fit_sharded():
    table = dd.from_pandas(X.assign(c=np.where(X.index == 4507, np.inf, 0)), npartitions=2)
    with dask.config.set(scheduler="synchronous"), pytest.raises(ValueError, match=r"partition 1: Column 'c' .* row 7"):
        fit_sharded(RandomForestRegressor(), table, table["a"])
    with pytest.raises(TypeError, match="fit_sharded"):
        RandomForestRegressor().fit(table, table["a"])


def test_cross_validation_on_the_cluster_does_not_wait_for_itself(client):
    expected = cross_val_score(RandomForestRegressor(4, random_state=0), NUMBERS, Y, cv=8)
    with joblib.parallel_config(backend="dask"):
        assert_array_equal(
            cross_val_score(RandomForestRegressor(4, random_state=0), NUMBERS, Y, cv=8, n_jobs=-1), expected
        )


def test_classes_are_balanced_over_the_whole_table():
    table = dd.from_pandas(pd.DataFrame({"x": 0, "y": np.arange(900) < 31}), npartitions=2)
    with dask.config.set(scheduler="synchronous"):
        forest = RandomForestClassifier(3, class_weight="balanced", bootstrap=False, random_state=0)
        fit_sharded(forest, table[["x"]], table["y"], shard_rows=300)
    assert sum(tree.root.weight * tree.root.value for tree in forest) == pytest.approx([450, 450])


def test_shards_agree_on_the_formats_of_text_and_keep_small_levels():
    rng, stores = np.random.default_rng(0), np.arange(3000) % 500
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 40, 3000)), "D")
    clean = pd.DataFrame({"price": rng.integers(0, 9999, 3000) / 4, "day": days, "store": [f"s{s}" for s in stores]})
    text = clean.assign(price=[f"{price} €".replace(".", ",") for price in clean.price], day=days.strftime("%d/%m/%Y"))
    y = pd.Series(rng.normal(size=500)[stores] + clean.price / 2000 + days.day_of_year / 20)
    with dask.config.set(scheduler="synchronous"):
        expected, forest = (
            fit_sharded(RandomForestRegressor(20, random_state=0), *(dd.from_pandas(part, 6) for part in (table, y)))
            for table in (clean, text)
        )
        ambiguous = text.assign(day=[f"{1 + row % 12:02}/{1 + row // 12 % 12:02}/2021" for row in range(3000)])
        with pytest.raises(ValueError, match=r"Column 'day' of X holds '02/01/2021', which could have the day first"):
            fit_sharded(RandomForestRegressor(), dd.from_pandas(ambiguous, 6), dd.from_pandas(y, 6))
    assert_array_equal(forest.predict(text), expected.predict(clean))
    assert forest.feature_importances_[2] > 0.5


def test_shards_pool_a_noise_column_and_a_column_of_booleans_with_gaps_is_its_own_again():
    flags = pd.Series([True, False, None] * 3000, dtype=object)
    table = X[["a"]].assign(noise=[f"n{row // 3 % 1500}" for row in range(9000)], flag=flags)
    y = table.a + flags.map({True: 5, False: 0, None: -5})
    with dask.config.set(scheduler="synchronous"):
        parts = dd.from_pandas(table, 3), dd.from_pandas(y, 3)
        forest = fit_sharded(RandomForestRegressor(4, random_state=0), *parts, shard_rows=5000)
    assert forest.score(table, y) > 0.99
    assert forest.feature_importances_[1] == 0


def test_a_cluster_without_workers_is_named():
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with (
        Client(n_workers=0, scheduler_port=0, set_as_default=False, **options) as idle,
        joblib.parallel_config(backend="dask", client=idle, wait_for_workers_timeout=0),
        pytest.raises(RuntimeError, match="has no workers"),
    ):
        RandomForestRegressor(4, n_jobs=-1).fit(X, Y)
