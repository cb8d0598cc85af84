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
    # Keep the user's cache folder out of it.
    script = f"import platformdirs, pathlib; platformdirs.user_cache_path = lambda _: pathlib.Path('user'); {script}"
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
    assert run(package, NUMBA_CACHE_DIR=str(blocked)) == [["1", "0"]]
    assert [run(package), run(package)] == [[["1", "0"]], [["1", "1"]]]  # In the user's own folder.


@pytest.mark.parametrize(
    "is_refused", ["'__pycache__' in path", "len(path) >= limit"], ids=["access list", "long path"]
)
def test_a_folder_that_only_looks_writable_gives_way_to_the_users(package, is_refused):
    """On Windows `os.access` passes both folders, and then no file can be made in them."""
    (package.parent / "windows.py").write_text(f"""
import os, sys
from forestkit.compiled import cache

limit = len(str(cache.folders()[0])) + 30  # Room for a short name only.

def refuse(event, arguments):
    if event == "open" and arguments[2] & os.O_CREAT and (path := str(arguments[0])) and {is_refused}:
        raise PermissionError(path)

sys.addaudithook(refuse)
""")
    script = f"import windows; {SCRIPT}"
    assert [run(package, script=script), run(package, script=script)] == [[["1", "0"]], [["1", "1"]]]
    assert len(list((package.parent / "user").rglob("*.nbc"))) == 1


def test_code_for_other_types_is_not_taken_from_the_cache(package):
    (package / "caller.py").write_text(CALLER.replace("ask():", "ask(number):").replace("answer()", "number / 2"))
    script = "from forestkit.caller import ask; print(ask(3), ask(5.0))"
    assert run(package, script=script) == [["1.5", "2.5"]]
    first, second = package.rglob("*.nbc")
    first.write_bytes(second.read_bytes())
    assert run(package, script=script) == [["1.5", "2.5"]]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda whole: whole[:-99], lambda whole: whole[:500] + bytes(500) + whole[1000:]]
)
def test_a_damaged_file_is_compiled_again_and_replaced(package, damage):
    run(package)
    (path,) = package.rglob("*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    assert [run(package), run(package)] == [[["1", "0"]], [["1", "1"]]]


def test_a_write_that_fails_leaves_nothing_behind(package):
    full_disk = "import os; os.replace = lambda *_: os.stat('no space left'); "
    assert run(package, script=full_disk + SCRIPT) == [["1", "0"]]
    assert not [*package.rglob("*.nbc"), *package.rglob("*.tmp")]


def test_another_processor_ignores_the_cache_and_leaves_it_whole(package):
    run(package)
    assert run(package, NUMBA_CPU_NAME="generic") == [["1", "0"]]
    assert run(package) == [["1", "1"]]


def test_a_cache_is_read_from_an_install_that_was_moved_and_cannot_be_written(package, tmp_path):
    run(package)
    moved = shutil.copytree(package, tmp_path / "image" / "forestkit")
    read_only = "import os, pathlib; pathlib.Path.mkdir = lambda *_, **__: os.stat('no'); "
    assert run(moved, script=read_only + SCRIPT) == [["1", "1"]]


def test_a_zipped_install_has_a_cache_that_follows_its_sources(package, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    script = f"import sys; sys.path.insert(0, {str(tmp_path / 'zipped.zip')!r}); {SCRIPT}"
    for answer in "12":
        (package / "callee.py").write_text(CALLEE.format(answer))
        shutil.make_archive(tmp_path / "zipped", "zip", tmp_path, "forestkit")
        assert [run(elsewhere / "nothing", script=script) for _ in range(2)] == [[[answer, "0"]], [[answer, "1"]]]


@pytest.mark.parametrize("is_shared", [False, True])
def test_stale_files_are_removed_but_not_those_of_another_install(package, tmp_path, is_shared):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "shared")} if is_shared else {}
    other = shutil.copytree(package, tmp_path / "other" / "forestkit")
    (other / "callee.py").write_text(CALLEE.format(3))
    run(other, **variables), run(package, **variables)
    (package / "callee.py").write_text(CALLEE.format(2))
    run(package, **variables)
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
    assert run(other, **variables) == [["3", "1"]]


def test_kernels_work_where_numba_is_disabled_for_other_code(package):
    others = "; import numba; print(type(numba.njit(lambda: 0)).__name__ == 'function')"
    assert run(package, script=SCRIPT + others, NUMBA_DISABLE_JIT="1") == [["1", "0", "True"]]


def test_a_notebook_is_told_of_the_wait_once_and_a_log_is_not(package):
    to_stdout = "import sys; sys.stderr = sys.stdout; "
    assert run(package, script=to_stdout + SCRIPT, NUMBA_CPU_NAME="generic") == [["1", "0"]]
    notebook = to_stdout + "sys.modules['ipykernel'] = sys; " + SCRIPT
    assert "compiling" in run(package, script=notebook)[0]
    assert run(package, script=notebook) == [["1", "1"]]
