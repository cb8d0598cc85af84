"""On a Dask cluster of local processes: the traffic of a plain fit, and the memory and score of fit_sharded."""

import resource
import time

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

from benchmarks.tables import gaussian, parser
from benchmarks.timing import print_header, print_row
from forestkit import RandomForestClassifier
from forestkit.ensemble import fit_sharded

N_PARTITIONS, PARTITION_ROWS, N_FEATURES, N_TREES = 50, 100_000, 12, 40


def partition(index: int) -> pd.DataFrame:
    """The table is sorted by label: its first half has one class, and its second the other."""
    X, y = gaussian(2 * PARTITION_ROWS, N_FEATURES, 2, seed=index + 1)
    label = 2 * index // N_PARTITIONS
    return pd.DataFrame(X[y == label]).add_prefix("x").assign(y=label)


def peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def loopback_megabytes() -> float:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent / 1e6


def make_forest(n_jobs: int | None) -> RandomForestClassifier:
    return RandomForestClassifier(N_TREES, min_samples_leaf=20, n_jobs=n_jobs, random_state=0)


def main() -> None:
    n_workers = parser(__doc__).parse_args().threads
    X_test, y_test = gaussian(200_000, N_FEATURES, 2)
    X_test = pd.DataFrame(X_test).add_prefix("x")
    dask.config.set({"distributed.admin.tick.limit": "1 hour"})
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        print_header("5 million sorted rows", "seconds", "accuracy", "client's peak MB", "workers' peak MB", "MB sent")
        table = dd.from_map(partition, range(N_PARTITIONS))
        for shard_rows in (250_000, 1_000_000):
            start, sent = time.perf_counter(), loopback_megabytes()
            forest = fit_sharded(make_forest(None), table.drop(columns="y"), table["y"], shard_rows=shard_rows)
            seconds, peaks = time.perf_counter() - start, (peak_megabytes(), max(client.run(peak_megabytes).values()))
            print_row(
                f"shards of {shard_rows:,}",
                seconds,
                f"{forest.score(X_test, y_test):.4f}",
                *peaks,
                loopback_megabytes() - sent,
            )

        start, whole = time.perf_counter(), pd.concat(map(partition, range(N_PARTITIONS)))
        labels = whole.pop("y")
        forest = make_forest(n_workers).fit(whole, labels)
        print_row(
            "one machine", time.perf_counter() - start, f"{forest.score(X_test, y_test):.4f}", peak_megabytes(), "", ""
        )

        print_header("plain fit on 200,000 rows, depth 4", "MB sent")
        for n_trees in (10, 100):
            sent = loopback_megabytes()
            with joblib.parallel_config(backend="dask"):
                RandomForestClassifier(n_trees, max_depth=4, n_jobs=-1).fit(X_test, y_test)
            print_row(f"{n_trees} trees", loopback_megabytes() - sent)
        print_row("the table itself", np.asarray(X_test).nbytes / 1e6)


if __name__ == "__main__":
    main()
