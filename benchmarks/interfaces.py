"""Microseconds a row, for each way to pass a table and at three sizes. A gap between two cells is time to be won.

The table has numbers, a category, names that need a fallback, a date, amounts in text and sentences.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import forestkit
from benchmarks.tables import gaussian, parser
from benchmarks.timing import best_time, print_header, print_row

SIZES = 1_000, 25_000, 250_000
INTERFACES: dict[str, Callable[[pd.DataFrame], Any]] = {
    "array": lambda frame: frame.to_numpy(),
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "records": lambda frame: frame.to_dict("records"),
}


def raw_table(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    numbers, y = gaussian(n_rows, 5, 0)
    shops, days, areas, grades = (rng.integers(n, size=n_rows) for n in (200, 1000, 3000, 4))
    words = rng.zipf(1.3, (n_rows, 6)) % 2000
    frame = pd.DataFrame(numbers, columns=[*"abcde"]).assign(
        grade=np.array([*"ABCD"])[grades],
        shop=[f"shop {shop}" for shop in shops],
        sold=pd.Timestamp("2020-01-06") + pd.to_timedelta(days, "D"),
        area=[f"{area} sq ft" if area % 9 else f"{area} - {area + 50}" for area in areas],
        note=[" ".join(f"w{word:x}ord" for word in row) for row in words.tolist()],
    )
    effects = rng.normal(size=2000)
    return frame, y + grades / 2 + effects[shops] + (days % 7 > 4) + areas / 1000 + effects[words].sum(axis=1) / 2


def jobs(X: Any, y: np.ndarray, threads: int) -> dict[str, Callable[[], object]]:
    """In this order, each fit comes before the jobs that need it."""
    forest = forestkit.RandomForestRegressor(10, n_jobs=threads, random_state=0)
    blend = forestkit.BlendedForestRegressor(n_jobs=threads, random_state=0)
    return {
        "forest.fit": partial(forest.fit, X, y),
        "forest.predict": partial(forest.predict, X),
        "forest.extracted_features": partial(forest.extracted_features, X),
        "forest.similar_rows": partial(forest.similar_rows, X, X),
        "blend.fit": partial(blend.fit, X, y),
        "blend.predict": partial(blend.predict, X),
        "blend.predict_quantiles": partial(blend.predict_quantiles, X, [0.1, 0.9]),
        "blend.oob_importance": partial(blend.oob_importance, X, y),
    }


def main() -> None:
    arguments = parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    for n_rows in map(int, arguments.names or SIZES):
        frame, y = raw_table(n_rows)
        for job in jobs(frame[: SIZES[1]], y[: SIZES[1]], arguments.threads).values():
            job()  # Loads the kernels.
        by_interface = [jobs(convert(frame), y, arguments.threads) for convert in INTERFACES.values()]
        print_header(f"{n_rows:,} rows", *INTERFACES)
        for name in by_interface[0]:
            print_row(name, *(best_time(own[name], 0.3) / n_rows * 1e6 for own in by_interface))


if __name__ == "__main__":
    main()
