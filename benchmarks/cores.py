"""What limits a fit on many cores: the share of its processor time that is serial or holds the GIL.

py-spy samples the threads of a fit twice: whenever they run, and only when they hold the GIL. A sample is parallel if
it is inside `TaskQueue.serve`, through which all threads work.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import forestkit
from benchmarks.tables import load_arrays, load_frame, parser, word_counts
from benchmarks.timing import print_header, print_row

_N_CORES = 64
_SECONDS = 4  # Of fitting, for each profile.
_SAMPLES_PER_SECOND = 500


def _weighted(folder: Path | None) -> tuple[Any, ...]:
    X, y = load_arrays("gauss-200k", folder)
    return X, y, np.random.default_rng(0).lognormal(size=len(y))


_TUNED = {"n_estimators": "auto", "shrinkage": "oob", "oob_score": True}
# By name: the arguments of `fit`, and the forest's parameters. It has 100 trees unless these say otherwise.
FITS: dict[str, tuple[Callable[[Path | None], tuple[Any, ...]], dict[str, Any]]] = {
    "classes": (lambda folder: load_arrays("gauss-200k", folder), {}),
    "numbers": (lambda folder: load_arrays("flights", folder), {}),
    "text": (lambda folder: load_frame("flights", folder), {}),
    "sparse": (lambda folder: word_counts(), {}),
    "weights": (_weighted, {}),
    "pruning": (lambda folder: load_arrays("gauss-200k", folder), {"ccp_alpha": 1e-5}),
    "auto, shrinkage and score": (lambda folder: load_arrays("gauss-200k", folder), _TUNED),
}


def fit_repeatedly(name: str, folder: str, n_threads: int) -> None:
    """Runs under the profiler, and prints the seconds that one fit takes."""
    load, parameters = FITS[name]
    data = load(Path(folder) if folder else None)
    kind = forestkit.RandomForestRegressor if data[1].dtype.kind == "f" else forestkit.RandomForestClassifier
    kind(**parameters | {"n_estimators": 20}, n_jobs=1).fit(*data)  # Loads the kernels.
    n_fits = 0
    start = time.perf_counter()
    while time.perf_counter() < start + _SECONDS:
        _measured(kind(**parameters, n_jobs=n_threads, random_state=0), data)
        n_fits += 1
    print("seconds", (time.perf_counter() - start) / n_fits, "fits", n_fits)


def _measured(forest: Any, data: tuple[Any, ...]) -> None:
    forest.fit(*data)


def _profile(name: str, folder: Path | None, n_threads: int, *options: str) -> tuple[float, Counter[str]]:
    """The seconds of one fit, and its samples by stack."""
    code = f"from benchmarks.cores import *; fit_repeatedly({name!r}, {str(folder or '')!r}, {n_threads})"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "stacks"
        command = [str(Path(sys.executable).with_name("py-spy")), "record", "--format=raw", "--nonblocking", *options]
        command += [f"--rate={_SAMPLES_PER_SECOND}", f"--output={path}", "--", sys.executable, "-c", code]
        output = subprocess.run(command, capture_output=True, text=True).stdout
        lines = [line.rpartition(" ") for line in path.read_text().splitlines()]
    seconds, n_fits = map(float, re.findall(r"seconds (\S+) fits (\d+)", output)[0])
    return seconds, Counter({stack: int(n) / n_fits for stack, _, n in lines if re.search("_measured|serve ", stack)})


def _places(samples: Counter[str], total: float) -> str:
    """The three functions of the package that have the most samples."""
    by_function: Counter[str] = Counter()
    for stack, n in samples.items():
        by_function[["?", *re.findall(r"(\w+) \([^)]*forestkit/", stack)][-1]] += n
    return ", ".join(f"{function} {n / total:.2%}" for function, n in by_function.most_common(3))


def main() -> None:
    arguments = parser(f"{__doc__} The fits are {', '.join(FITS)}.").parse_args()
    print_header("fit", "seconds", "serial", "holds the GIL", f"bound on {_N_CORES} cores", "most in")
    for name in arguments.names or FITS:
        seconds, running = _profile(name, arguments.data, arguments.threads, "--full-filenames")
        _, holding = _profile(name, arguments.data, arguments.threads, "--full-filenames", "--gil")
        total = running.total()
        serial = Counter({stack: n for stack, n in running.items() if "serve " not in stack})
        locked = Counter({stack: n for stack, n in holding.items() if "serve " in stack})
        share = (serial + locked).total() / total
        bound = 1 / (share + (1 - share) / _N_CORES)  # Amdahl's law.
        shares = (f"{samples.total() / total:.1%}" for samples in (serial, locked))
        print_row(name, seconds, *shares, bound, _places(serial + locked, total))


if __name__ == "__main__":
    main()
