"""Pins what forestkit.compiled assumes of numba and LLVM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forestkit.compiled import heap, masked, vectors
from forestkit.compiled.buffers import as_buffers, offset, working_array
from forestkit.compiled.jit import CHECKS_BOUNDS, Specialized, kernel
from forestkit.compiled.logarithm import log
from forestkit.compiled.random import random_below
from forestkit.compiled.sorting import sort, sorting_workspace


def test_vectors_compute_as_numpy_does():
    @kernel
    def compute(first, second, out):
        first, second, out = as_buffers((first, second, out))
        a, b = vectors.load(first, 0), vectors.load(second, 0)
        vectors.store(out, 0, vectors.select((a < b) | (a > 1), 2 - a * b, max(a, b) / 3))
        vectors.store(out, 8, vectors.running_total(a))
        return vectors.total(a), vectors.lowest(a), vectors.highest(a), vectors.lowest(vectors.last_lane(a))

    (a, b), out = np.random.default_rng(0).normal(size=(2, 8)), np.empty(16)
    assert_allclose(compute(a, b, out), [a.sum(), a.min(), a.max(), a[-1]])
    assert_allclose(out, [*np.where((a < b) | (a > 1), 2 - a * b, np.maximum(a, b) / 3), *a.cumsum()])


@kernel
def gather_packed(data, indices, step, out):
    data, indices, out = as_buffers((data, indices, out))
    vectors.store(out, 0, vectors.gather_packed(data, indices, 0, step))


@pytest.mark.parametrize("step", [1, 3, 17])
def test_packed_integers_are_gathered_at_any_step(step):
    rng, out = np.random.default_rng(0), np.empty(8, np.int32)
    data, indices = rng.integers(0, 256, 400, np.uint8), rng.integers(0, 20, 8, np.int32)
    gather_packed(data, indices, step, out)
    assert out.tolist() == [int.from_bytes(data[i * step :][:4], "little", signed=True) for i in indices]


def test_compressing_keeps_the_marked_lanes_in_order():
    @kernel
    def keep_positive(values, out):
        values, out = as_buffers((values, out))
        lanes = vectors.load(values, 0)
        masked.store_where(out, 0, lanes, lanes > 0)
        return vectors.count_of(lanes > 0)

    for values in np.random.default_rng(0).normal(size=(100, 8)):
        out = np.zeros(8)
        n_kept = keep_positive(values, out)
        assert_array_equal(out, [*values[values > 0], *[0] * (8 - n_kept)])


def test_scattered_additions_to_one_cell_all_count():
    @kernel
    def tally(cells, indices, first, second, out):
        cells, indices, first, second, out = as_buffers((cells, indices, first, second, out))
        vectors.scatter_add(cells, indices, 0, (first, second))
        evens, odds = vectors.unzip(vectors.load(cells, 0), vectors.load(cells, 8))
        vectors.store(out, 0, evens)
        vectors.store(out, 8, odds)

    indices, amounts, out = (
        np.array([3, 3, 0, 7, 3, 0, 1, 3], np.int32),
        np.arange(16.0).reshape(2, 8),
        np.empty((2, 8)),
    )
    tally(np.zeros(16), indices, *amounts, out)
    assert_array_equal(out, [np.bincount(indices, row) for row in amounts])


def test_a_specialized_kernel_gets_the_code_for_its_own_types():
    @kernel
    def first(parts):
        values, offset = parts
        return values[0] + offset

    assert Specialized(first)((np.array([1.5]), 1)) == 2.5
    assert Specialized(first)((np.array([3], np.int8), 1)) == 4


def test_working_arrays_begin_on_a_cache_line():
    assert not any(working_array(n, np.int32).ctypes.data % 64 for n in range(1, 50))


def test_the_logarithm_is_accurate_to_rounding():
    @kernel
    def in_place(values, n):
        values = as_buffers(values)
        for start in range(0, n, 8):
            vectors.store(values, start, log(vectors.load(values, start)))

    values = np.concatenate([np.geomspace(1e-300, 1e300, 800), np.linspace(0.5, 2, 800)])
    expected = np.log(values)
    in_place(values, len(values))
    assert_allclose(values, expected, rtol=1e-15)


@kernel
def sort_items(room, n):
    sort(as_buffers(room), n, 32)


@pytest.mark.parametrize("n", [0, 1, 9, 96, 97, 3000])
@pytest.mark.parametrize("n_keys", [3, 300, 2**30])
def test_sorting(n, n_keys):
    room, items = sorting_workspace(n), np.random.default_rng(0).integers(0, n_keys, n) << 32 | np.arange(n)
    room[:n] = items
    sort_items(room, n)
    assert_array_equal(room[:n], np.sort(items))


def test_the_heap_yields_the_highest_priority_and_then_the_lowest_item():
    @kernel
    def drain(priorities, n, entries, out):
        entries = as_buffers(entries)
        for item in range(n):
            heap.push(entries, item, priorities[item], item)
        for i in range(n):
            out[i] = heap.pop(entries, n - i)

    priorities, out = np.random.default_rng(0).integers(0, 20, 100).astype(float), np.empty(100, int)
    drain(priorities, 100, np.empty(100, heap.HEAP_ENTRY), out)
    assert_array_equal(out, np.argsort(-priorities, kind="stable"))


def test_random_numbers_are_splitmix64():
    @kernel
    def draw(state, n):
        return random_below(as_buffers(state), n)

    assert draw(np.zeros(1, np.uint64), 10**9) == 0xE220A8397B1DCDAF * 10**9 >> 64  # Its first output for seed 0.


@pytest.mark.skipif(not CHECKS_BOUNDS, reason="needs NUMBA_BOUNDSCHECK=1")
def test_buffers_check_their_bounds_when_asked():
    @kernel
    def read(values, start, index, vector_start):
        tail = offset(as_buffers(values), start)
        return tail[index] + vectors.total(vectors.load(tail, vector_start))

    assert read(np.ones(10), 1, 8, 1) == 9
    for outside in [(1, 9, 0), (1, -1, 0), (1, 0, 2), (11, 0, 0)]:
        with pytest.raises(IndexError):
            read(np.ones(10), *outside)
