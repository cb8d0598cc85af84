"""Code for a processor without AVX-512 must grow the same trees as that for this one."""

import os
import subprocess
import sys

import pytest
from llvmlite.binding import get_host_cpu_features

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2"}
SCRIPT = """
import hashlib, numpy as np, forestkit
rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(4000, 4)), rng.integers(0, [2, 5, 300], (4000, 3))])
y = X[:, :2] * X[:, 4:6] + rng.normal(size=(4000, 2))
X[rng.random(X.shape) < 0.05] = np.nan
forest = forestkit.RandomForestRegressor(3, random_state=0).fit(X, y[:, 0], rng.lognormal(size=4000))
for part in (*(part for tree in forest._model.grove.trees for part in tree[1:6]), forest.predict(X)):
    print(hashlib.sha256(part).hexdigest())
"""


@pytest.mark.skipif(not get_host_cpu_features().get("avx2"), reason="needs AVX2")
def test_avx2_gives_the_same_bits():
    own, avx2 = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | extra) for extra in ({}, AVX2)
    )
    assert len(set(own.split())) == 16
    assert avx2 == own
