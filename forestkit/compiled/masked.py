"""Vector operations under a mask. They are the ones whose best instructions depend on the processor."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from forestkit.compiled.buffers import item_pointer
from forestkit.compiled.processor import COMPRESS, Compress
from forestkit.compiled.vectors import INDEX, LANES, VectorType, emit_add, emit_spread


@intrinsic
def store_where(_typing: Any, buffer: Any, start: Any, vector: Any, mask: Any) -> Any:
    """Store the lanes for which the mask is true, in order, from `start`. Nothing after them is written."""

    def build(context: Any, builder: Any, call: Any, arguments: Any) -> None:
        emit = _compress_by_instruction if COMPRESS == Compress.INSTRUCTION else _compress_by_lanes
        emit(builder, item_pointer(context, builder, call, arguments, LANES), *arguments[2:])

    return types.none(buffer, types.int64, vector, mask), build


def _compress_by_instruction(builder: Any, items: Any, lanes: Any, mask: Any) -> None:
    """Compress in a register, and store the first lanes. One instruction does both, but is very slow on Zen 4."""
    kind = lanes.type
    suffix = f"v{LANES}{kind.element.intrinsic_name}"
    compressed = _llvm(builder, f"llvm.experimental.vector.compress.{suffix}", kind, lanes, mask, kind(ir.Undefined))
    n_kept = builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(LANES)), INDEX))
    first_bits = builder.trunc(builder.sub(builder.shl(INDEX(1), n_kept), INDEX(1)), ir.IntType(LANES))
    pointer = builder.bitcast(items, kind.as_pointer())
    is_first = builder.bitcast(first_bits, mask.type)
    _llvm(builder, f"llvm.masked.store.{suffix}.p0", ir.VoidType(), compressed, pointer, INDEX(1), is_first)


def _llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _compress_by_lanes(builder: Any, items: Any, lanes: Any, mask: Any) -> None:
    cursor = INDEX(0)
    for lane in map(INDEX, range(LANES)):
        is_kept = builder.extract_element(mask, lane)
        with builder.if_then(is_kept):
            builder.store(builder.extract_element(lanes, lane), builder.gep(items, [cursor]))
        cursor = builder.add(cursor, builder.zext(is_kept, INDEX))


@intrinsic
def add_where(_typing: Any, mask: Any, totals: Any, amounts: Any) -> Any:
    """`totals`, none of which is -0.0, with `amounts` added in the lanes where the mask is true."""

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        added = emit_spread(context, builder, arguments[2], amounts, totals)
        return _add_where(builder, totals, arguments[0], arguments[1], added)

    return totals(mask, totals, amounts), build


def _add_where(builder: Any, kind: VectorType, mask: Any, sums: Any, added: Any) -> Any:
    # With -0.0, which changes no float, LLVM emits one masked add. Without mask registers, 0.0 takes only an `and`.
    is_masked = COMPRESS == Compress.INSTRUCTION and isinstance(kind.dtype, types.Float)
    return emit_add(builder, kind, sums, builder.select(mask, added, sums.type([-0.0] * LANES if is_masked else None)))


@intrinsic
def add_below(_typing: Any, keys: Any, ends: Any, totals: Any, amounts: Any) -> Any:
    """`add_where(keys < ends, totals, amounts)`, for int32 lanes or one int32 key.

    Without mask registers, a mask for floats has 64 bits in each lane, and widening one takes three shuffles. Comparing
    one key with each end twice over gives those bits at once.
    """
    is_wide = COMPRESS != Compress.INSTRUCTION and not isinstance(keys, VectorType) and totals.dtype == types.float64

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        sides = emit_spread(context, builder, arguments[0], keys, ends), arguments[1]
        sums = arguments[2]
        added = emit_spread(context, builder, arguments[3], amounts, totals)
        if not is_wide:
            return _add_where(builder, totals, builder.icmp_signed("<", *sides), sums, added)
        pairs = ir.VectorType(INDEX, 2 * LANES)
        key = builder.shuffle_vector(sides[0], sides[0], pairs([0] * 2 * LANES))
        twice = builder.shuffle_vector(sides[1], sides[1], pairs([lane // 2 for lane in range(2 * LANES)]))
        halves = builder.sext(builder.icmp_signed("<", key, twice), pairs)
        bits = ir.VectorType(cgutils.intp_t, LANES)
        kept = builder.and_(builder.bitcast(added, bits), builder.bitcast(halves, bits))
        return builder.fadd(sums, builder.bitcast(kept, sums.type))

    return totals(keys, ends, totals, amounts), build
