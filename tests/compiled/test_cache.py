"""The disk cache, on a copy of the package with one tiny kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import forestkit

CALLER = """
from forestkit.compiled.jit import kernel
from forestkit.callee import answer

@kernel
def ask():
    return answer()
"""
CALLEE = """
from forestkit.compiled.jit import helper

@helper
def answer():
    return {}
"""
SCRIPT = "from forestkit.caller import ask; print(ask(), sum(ask.stats.cache_hits.values()))"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "forestkit"
    shutil.copytree(
        Path(forestkit.__file__).parent / "compiled", folder / "compiled", ignore=shutil.ignore_patterns("__py*")
    )
    (folder / "__init__.py").touch()
    (folder / "caller.py").write_text(CALLER)
    (folder / "callee.py").write_text(CALLEE.format(1))
    return folder


def run(package, n_processes=1, script=SCRIPT, **variables):
    """Each process's answer, and its number of cache hits."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    options = {"cwd": package.parent, "env": environment, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-B", "-c", script], **options) for _ in range(n_processes)]
    return [process.communicate()[0].split() for process in processes]


def test_the_cache_is_used_until_any_compiled_file_changes(package):
    assert [answer for answer, _ in run(package, n_processes=4)] == ["1"] * 4
    assert run(package) == [["1", "1"]]
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package) == [["2", "0"]]


def test_kernels_compile_without_a_writable_folder(package):
    blocked = package / "__pycache__"
    blocked.touch()  # A file where a folder must go stops even the superuser.
    assert run(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == [["1", "0"]]


def test_code_for_other_types_is_not_taken_from_the_cache(package):
    (package / "caller.py").write_text(CALLER.replace("ask():", "ask(number):").replace("answer()", "number / 2"))
    script = "from forestkit.caller import ask; print(ask(3), ask(5.0))"
    assert run(package, script=script) == [["1.5", "2.5"]]
    first, second = package.rglob("*.nbc")
    first.write_bytes(second.read_bytes())
    assert run(package, script=script) == [["1.5", "2.5"]]
