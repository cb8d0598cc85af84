"""The same forest on one core and on all of them."""

import time

import numpy as np
from joblib import cpu_count
from sklearn.datasets import make_friedman1

from forestkit import RandomForestRegressor

X, y = make_friedman1(n_samples=30_000, noise=1.0, random_state=0)
RandomForestRegressor(n_estimators=1).fit(X, y)  # Compiles, so that the timings below do not.

seconds, predictions = [], []
for n_jobs in (1, cpu_count()):
    start = time.perf_counter()
    forest = RandomForestRegressor(n_jobs=n_jobs, random_state=0).fit(X, y)
    seconds.append(time.perf_counter() - start)
    predictions.append(forest.predict(X[:1000]))
    print(f"n_jobs={n_jobs}: {seconds[-1]:.2f} s")
print(f"Speed-up: {seconds[0] / seconds[1]:.2f}x. Identical predictions: {np.array_equal(*predictions)}")
