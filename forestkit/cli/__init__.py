"""The command line: its arguments, and how it tells of warnings and errors."""

import argparse
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import forestkit
from forestkit.comparison.task import CLASSIFICATION, REGRESSION
from forestkit.inspection.formats import one_line

_INTERRUPTED = 130  # As shells report Ctrl-C.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {one_line(message)}. See {self.prog} --help.\n")


def _make_parser() -> argparse.ArgumentParser:
    parser = _Parser("forestkit", description="Compare, fit and use trees and forests on a CSV or Parquet file.")
    parser.add_argument("--version", action="version", version=f"forestkit {forestkit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    compare, fit, predict = (
        commands.add_parser(name, help=text, description=f"{text.capitalize()}.")
        for name, text in {
            "compare": "cross-validate trees, a forest and a blend, and say which wins",
            "fit": "fit one model on all the rows, and save it",
            "predict": "write a file's rows with a saved model's predictions beside them",
        }.items()
    )
    predict.add_argument("model", type=Path, help="a file that fit or save wrote")
    for command in (compare, fit, predict):
        command.add_argument("file", type=Path, help="a CSV file with a header, or a .parquet file")
    for command in (compare, fit):
        add = command.add_argument
        add("--target", required=True, metavar="COLUMN", help="the column to predict")
        add("--ignore", nargs="+", action="extend", default=[], metavar="COLUMN", help="columns to leave out")
        add("--groups", metavar="COLUMN", help="a column whose equal rows belong together, such as a patient's ID")
        add("--time", metavar="COLUMN", help="a column of dates or numbers; scores are then for later rows")
        add("--task", choices=[CLASSIFICATION, REGRESSION], help="default: inferred from the target")
        add("--folds", type=int, default=5, metavar="N", help="of cross-validation; default: %(default)s")
        add("--seed", type=int, default=0, help="default: %(default)s")
    compare.add_argument("--scoring", metavar="NAME", help="what ranks the models, such as mae, auc or f1")
    compare.add_argument("--no-blend", action="store_true", help="leave out the blend, which takes longest")
    fit.add_argument("--model", choices=["tree", "forest", "blend"], default="forest", help="default: %(default)s")
    fit.add_argument("--output", type=Path, required=True, metavar="FILE", help="where to save the model")
    fit.add_argument("--report", type=Path, metavar="FILE", help="where to write an HTML report")
    predict.add_argument("--output", type=Path, metavar="FILE", help="a CSV or .parquet file; default: standard output")
    for command in (compare, fit, predict):
        add = command.add_argument
        add("--encoding", metavar="NAME", help="of a CSV file, such as cp1252 or utf-16; default: utf-8")
        add("--skip", type=int, metavar="N", help="the number of lines above a CSV file's header")
        add("--jobs", type=int, default=-1, metavar="N", help="the number of threads; default: all cores")
    return parser


def say(message: object) -> None:
    """One line on standard error, which keeps standard output for results."""
    print("forestkit:", one_line(" ".join(str(message).splitlines())), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _make_parser().parse_args(argv)
    try:
        from forestkit.cli import commands
    except ImportError as error:
        say(f"error: The command line needs {error.name}. Install forestkit with its 'cli' extra.")
        return 1
    warned = set()

    def show_once(message: object, *_: object) -> None:
        # Each batch of a file may give the same warning, with other counts and examples.
        if (subject := re.sub(r" [\d,]+ cells?", "", str(message).rpartition(": ")[0] or str(message))) not in warned:
            warned.add(subject)
            say(f"warning: {message}")

    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = show_once  # type: ignore[assignment]
            getattr(commands, arguments.command)(arguments)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        sys.stdout = None
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        say(f"error: {str(error) or type(error).__name__}")
        return 1
    return 0
