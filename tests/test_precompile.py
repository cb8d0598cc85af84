import subprocess
import sys

USE = """
import numpy as np, pandas as pd, forestkit
from numba.core import event
rng = np.random.default_rng(1)
table = pd.DataFrame({"x": rng.normal(size=900), "n": rng.integers(0, 9, 900), "c": rng.choice(list("abc"), 900)})
with event.install_recorder("numba:compile") as recorder:
    for y in (table.x, table.x > 0, table.c):
        forestkit.compare(table, y, cv=2)
    for X in (table, table[["x", "n"]].to_numpy(np.float32)):
        forestkit.RandomForestClassifier(n_jobs=2).fit(X, table.c).save("model.fk")
        forestkit.load("model.fk").predict(X[:1])
print(sorted({event.data["dispatcher"].py_func.__name__ for _, event in recorder.buffer}))
"""


def test_after_precompiling_common_work_compiles_nothing(tmp_path):
    done = subprocess.run([sys.executable, "-m", "forestkit.precompile"], capture_output=True, text=True, check=True)
    assert "100%" in done.stderr
    assert subprocess.check_output([sys.executable, "-c", USE], cwd=tmp_path, text=True).strip() == "[]"
