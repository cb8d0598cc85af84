"""Forcing each search for a split, and seeing that it ran."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from scipy import sparse

from forestkit.ensemble.forest import fitting
from forestkit.tree import fitting as tree_fitting
from forestkit.tree import planning
from forestkit.tree.criteria import class_criterion
from forestkit.tree.growing import worker
from forestkit.tree.search import splitter
from forestkit.tree.search.splitter import SearchCrossovers

NO_LANES = SearchCrossovers(
    tiny_rows_per_feature=0,
    tiny_rows_per_random_feature=0,
    single_cut_rows=10**9,
    always_lane_rows=0,
    max_lane_rows=0,
    always_lane_cuts=0,
)
SEARCHES = {
    "default": SearchCrossovers(),
    "tiny node": SearchCrossovers(tiny_rows_per_feature=10**6, tiny_rows_per_random_feature=10**6),
    "lanes": NO_LANES._replace(always_lane_rows=10**9),
    "single cut": NO_LANES._replace(single_cut_rows=0),
    "exact bins": NO_LANES._replace(exact_bins_per_row=1e6),
    "coarse bins": NO_LANES._replace(exact_bins_per_row=0.0),
    "one bin": NO_LANES._replace(exact_bins_per_row=0.0, max_coarse_bins=1),
    "zeros in bulk": SearchCrossovers(max_stored_fraction=1.0),
    "sweep": SearchCrossovers(),
}
_COUNTED_AS = {"single cut": "single", "one bin": "coarse bins", "zeros in bulk": "zeros"}


@contextmanager
def forced(search):
    """Gives the function that puts X in the form that the search needs."""
    splitters, allocate = [], worker._allocate_splitter

    def make_plan(*arguments, **keywords):
        return replace(planning.make_plan(*arguments, **keywords), crossovers=SEARCHES[search])

    def allocate_and_keep(*arguments):
        splitters.append(allocate(*arguments))
        return splitters[-1]

    with (
        patch.object(tree_fitting, "make_plan", make_plan),
        patch.object(fitting, "make_plan", make_plan),
        patch.object(worker, "_allocate_splitter", allocate_and_keep),
        patch.object(class_criterion, "MAX_CHANNELS", 0 if search == "sweep" else 64),
    ):
        yield sparse.csr_array if search == "zeros in bulk" else np.asarray
    n_runs = dict(zip(splitter.SEARCHES, sum(each.n_runs for each in splitters), strict=True))
    assert search == "default" or n_runs[_COUNTED_AS.get(search, search)] > 0, f"{search} did not run: {n_runs}"
