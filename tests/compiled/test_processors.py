"""Code for any processor must grow the same trees as that for this one. `.ci/arm` does the same for emulated Arm."""

import os
import subprocess
import sys

import fingerprints
import pytest
from llvmlite.binding import get_host_cpu_features

from forestkit.compiled.processor import COMPRESS, Compress, choose_compress

FEATURES = get_host_cpu_features()
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2"}


def assert_same_fingerprints(**variables):
    command = [sys.executable, fingerprints.__file__, "squared_error"]
    printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    assert printed.splitlines() == list(fingerprints.fingerprints("squared_error"))


@pytest.mark.skipif(not FEATURES.get("avx2"), reason="needs AVX2")
def test_avx2_gives_the_same_bits():
    assert_same_fingerprints(**AVX2)


@pytest.mark.parametrize("way", [way for way in Compress if way != COMPRESS])
def test_every_way_to_compress_gives_the_same_bits(way):
    if way == Compress.INSTRUCTION and not FEATURES.get("sse4.2"):
        pytest.skip("LLVM's intrinsic is used on x86-64 only.")
    assert_same_fingerprints(FORESTKIT_COMPRESS=way)


def test_llvms_intrinsic_is_never_used_on_arm():
    assert choose_compress(["+neon", "+sve", "+sve2"], None) == Compress.AVOID
    assert choose_compress(["+sse4.2", "+avx2", "-avx512vl"], None) == Compress.AVOID
    assert choose_compress(["+sse4.2", "+avx512vl"], None) == Compress.INSTRUCTION
    with pytest.raises(ValueError, match="x86-64 only"):
        choose_compress(["+neon", "+sve"], "instruction")
