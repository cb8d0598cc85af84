"""The one choice that depends on the processor: whether to use what AVX-512 can do with masks, such as compressing.

FORESTKIT_COMPRESS overrides the choice, so that tests can run each method on any machine. All give the same results.
"""

import os
from enum import StrEnum

from forestkit.compiled.internals import processor_features


class Compress(StrEnum):
    INSTRUCTION = "instruction"  # LLVM's intrinsic, which is one instruction with AVX-512. It is miscompiled for SVE.
    LANES = "lanes"  # Lane by lane. Rows are still partitioned a vector at a time.
    AVOID = "avoid"  # Lane by lane, and rows are partitioned one at a time, which is faster without the instruction.


def choose_compress(features: list[str], forced: str | None) -> Compress:
    """The `forced` method if one is given, or else the fastest for a processor with these features."""
    chosen = Compress(forced or (Compress.INSTRUCTION if "+avx512vl" in features else Compress.AVOID))
    if chosen == Compress.INSTRUCTION and not {"+sse4.2", "+avx512vl"} & set(features):
        raise ValueError("FORESTKIT_COMPRESS=instruction gives right results on x86-64 only. Unset it.")
    return chosen


COMPRESS = choose_compress(processor_features(), os.environ.get("FORESTKIT_COMPRESS"))
