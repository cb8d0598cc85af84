"""How a fit grows with its rows, and how long the first one takes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.race import run_alone
from benchmarks.tables import parser
from benchmarks.timing import print_header, print_row

_FIRST_USE = """
import time, numpy as np, pandas as pd, forestkit
X = np.random.default_rng(0).normal(size=(1000, 8))
table = pd.DataFrame(X).assign(text=np.where(X[:, 1] > 0, "a", "b"))
start = time.perf_counter()
forestkit.{}
print(time.perf_counter() - start)
"""


def rows(folder: Path | None, threads: int) -> None:
    print_header("200,000 rows to 2 million, 8 trees", "times the time", "times the memory")
    for library in ("forestkit", "oneDAL"):
        few, many = (run_alone(library, name, folder, threads, 8) for name in ("gauss-200k", "gauss-2m"))
        print_row(library, many.fit / few.fit, many.megabytes / few.megabytes)


def first_fit(folder: Path | None, threads: int) -> None:
    print_header("first use, s", "ever", "in a later process")
    for name, call in [
        ("RandomForestRegressor", "RandomForestRegressor().fit(X, X[:, 0]).predict(X)"),
        ("RandomForestClassifier", "RandomForestClassifier().fit(X, np.digitize(X[:, 0], [-1, 1])).predict(X)"),
        ("DecisionTreeClassifier", "DecisionTreeClassifier().fit(X, X[:, 0] > 0).predict(X)"),
        ("compare, with text", "compare(table, np.digitize(X[:, 0], [-1, 1]))"),
    ]:
        with tempfile.TemporaryDirectory() as cache:
            command, settings = [sys.executable, "-c", _FIRST_USE.format(call)], {"NUMBA_CACHE_DIR": cache}
            print_row(name, *(float(subprocess.check_output(command, env=os.environ | settings)) for _ in range(2)))


GROUPS = {group.__name__: group for group in (rows, first_fit)}


def main() -> None:
    arguments = parser(f"{__doc__} The groups are {', '.join(GROUPS)}.").parse_args()
    for group in arguments.names or GROUPS:
        GROUPS[group](arguments.data, arguments.threads)


if __name__ == "__main__":
    main()
