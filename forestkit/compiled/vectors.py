"""SIMD for kernels: portable LLVM vectors of eight lanes, with Python's operators.

A scalar beside a vector stands for that value in every lane, and takes the vector's type.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic, lower_builtin, models, register_model

from forestkit.compiled.buffers import item_pointer
from forestkit.compiled.jit import helper

LANES = 8

type Vector = Any

INDEX = ir.IntType(32)
_INDICES = ir.VectorType(INDEX, LANES)


class VectorType(types.Type):
    """numba's type for LANES items of `dtype`. A vector of booleans is called a mask."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


_MASK = VectorType(types.boolean)


def _common_vector_type(*operands: Any) -> Any:
    """The vector type among the operands' types, or None unless there is exactly one."""
    vectors = {operand for operand in operands if isinstance(operand, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, _INDICES(lanes))


def emit_add(builder: Any, kind: Any, first: Any, second: Any) -> Any:
    """Emit the sum of two vectors whose items have the type `kind.dtype`."""
    return (builder.fadd if isinstance(kind.dtype, types.Float) else builder.add)(first, second)


def emit_spread(context: Any, builder: Any, value: Any, kind: Any, vector: VectorType) -> Any:
    """Emit `value` as a vector: a scalar is cast and copied to every lane, and a vector stays as it is."""
    if isinstance(kind, VectorType):
        return value
    empty = context.get_value_type(vector)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, vector.dtype), INDEX(0))
    return _shuffle(builder, first, empty, [0] * LANES)


def _define(
    function: Any, on_floats: Callable[..., Any] | None, on_ints: Callable[..., Any] | None, is_comparison: bool
) -> None:
    """Overload `function` for vectors. `on_floats` and `on_ints` emit its instruction. Comparisons give masks."""

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, operands: Any, _keywords: Any) -> Any:
            vector = _common_vector_type(*operands)
            return vector and signature(_MASK if is_comparison else vector, *map(types.unliteral, operands))

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, VectorType, types.Boolean)
    @lower_builtin(function, types.Number, VectorType)
    def build(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        vector = _common_vector_type(*call.args)
        emit: Any = on_floats if isinstance(vector.dtype, types.Float) else on_ints
        operands = [emit_spread(context, builder, *pair, vector) for pair in zip(arguments, call.args, strict=True)]
        return emit(builder, *operands)


def _compare(method: Callable[..., Any], symbol: str) -> Callable[..., Any]:
    return lambda builder, first, second: method(builder, symbol, first, second)


def _extreme(method: Callable[..., Any], symbol: str) -> Callable[..., Any]:
    """An emitter of the lane-wise minimum (for "<") or maximum (for ">"). If a lane is NaN, the first operand wins."""
    return lambda builder, first, second: builder.select(method(builder, symbol, second, first), second, first)


def _define_operators() -> None:
    emit = ir.IRBuilder
    for name, on_floats, on_ints in [
        ("add", emit.fadd, emit.add),
        ("sub", emit.fsub, emit.sub),
        ("mul", emit.fmul, emit.mul),
        ("truediv", emit.fdiv, None),
        ("and", None, emit.and_),
        ("or", None, emit.or_),
        ("lshift", None, emit.shl),
        ("rshift", None, emit.ashr),
    ]:
        for prefix in ("__", "__i"):
            _define(getattr(operator, f"{prefix}{name}__"), on_floats, on_ints, is_comparison=False)
    for name, symbol in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!=")]:
        on_floats = _compare(emit.fcmp_ordered, symbol)
        on_ints = _compare(emit.icmp_signed, symbol)
        _define(getattr(operator, name), on_floats, on_ints, is_comparison=True)
    for function, symbol in [(min, "<"), (max, ">")]:
        on_floats = _extreme(emit.fcmp_ordered, symbol)
        on_ints = _extreme(emit.icmp_signed, symbol)
        _define(function, on_floats, on_ints, is_comparison=False)


_define_operators()


@intrinsic
def splat(_typing: Any, scalar: Any) -> Any:
    """`scalar` in every lane."""
    vector = VectorType(types.unliteral(scalar))

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        return emit_spread(context, builder, arguments[0], vector.dtype, vector)

    return vector(vector.dtype), build


@intrinsic
def lane_numbers(_typing: Any) -> Any:
    """0, 1, 2 and so on, as int32."""
    return VectorType(types.int32)(), lambda *_: _INDICES(list(range(LANES)))


@intrinsic
def load(_typing: Any, buffer: Any, start: Any) -> Any:
    """`buffer[start : start + LANES]`."""
    vector = VectorType(buffer.dtype)

    def build(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        pointer = item_pointer(context, builder, call, arguments, LANES)
        return builder.load(builder.bitcast(pointer, context.get_value_type(vector).as_pointer()), align=1)

    return vector(buffer, types.int64), build


@intrinsic
def store(_typing: Any, buffer: Any, start: Any, values: Any) -> Any:
    """`buffer[start : start + LANES] = values`."""
    vector = VectorType(buffer.dtype)

    def build(context: Any, builder: Any, call: Any, arguments: Any) -> None:
        pointer = item_pointer(context, builder, call, arguments, LANES)
        spread = emit_spread(context, builder, arguments[2], values, vector)
        builder.store(spread, builder.bitcast(pointer, spread.type.as_pointer()), align=1)

    return _common_vector_type(vector, values) and (types.none(buffer, types.int64, values), build)


def _load_lanes(context: Any, builder: Any, vector: VectorType, indices: Any, arguments: Any, locate: Any) -> Any:
    """Emit a gather as one plain load for each lane: on many processors the gather instruction is slower.

    `arguments` are those of `gather`, and `locate` emits the address of the item with a given index.
    """
    gathered = context.get_value_type(vector)(ir.Undefined)
    for lane in range(LANES):
        position = builder.add(arguments[2], arguments[2].type(lane))
        index = builder.load(item_pointer(context, builder, types.none(indices, types.int64), (arguments[1], position)))
        pointer = builder.bitcast(locate(builder.sext(index, cgutils.intp_t)), gathered.type.element.as_pointer())
        gathered = builder.insert_element(gathered, builder.load(pointer, align=1), INDEX(lane))
    return gathered


@intrinsic
def gather(_typing: Any, buffer: Any, indices: Any, start: Any) -> Any:
    """`buffer[indices[start : start + LANES]]`."""
    vector = VectorType(buffer.dtype)

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        def locate(index: Any) -> Any:
            return item_pointer(context, builder, types.none(buffer, types.int64), (arguments[0], index))

        return _load_lanes(context, builder, vector, indices, arguments, locate)

    return vector(buffer, indices, types.int64), build


@intrinsic
def gather_packed(_typing: Any, data: Any, indices: Any, start: Any, step: Any) -> Any:
    """`gather` from bytes that hold a little-endian int32 every `step` bytes."""
    vector = VectorType(types.int32)

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        def locate(index: Any) -> Any:
            byte_offset = builder.mul(index, arguments[3])
            return item_pointer(context, builder, types.none(data, types.int64), (arguments[0], byte_offset), 4)

        return _load_lanes(context, builder, vector, indices, arguments, locate)

    return vector(data, indices, types.int64, types.int64), build


@intrinsic
def scatter_add(_typing: Any, cells: Any, indices: Any, start: Any, amounts: Any) -> Any:
    """`cells[indices[i], k] += amounts[k][i]` for the LANES rows `i` from `start`.

    `amounts` is a tuple of buffers, and a cell has one number for each of them. One vector addition serves the
    whole cell. All the indices are read first, which lets the additions overlap.
    """

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> None:
        def address(kind: Any, buffer: Any, index: Any, n_items: int = 1) -> Any:
            return item_pointer(context, builder, types.none(kind, types.int64), (buffer, index), n_items)

        item = context.get_value_type(cells.dtype)
        cell = ir.VectorType(item, len(amounts))
        rows = [builder.add(arguments[2], cgutils.intp_t(lane)) for lane in range(LANES)]
        cell_indices = [builder.sext(builder.load(address(indices, arguments[1], row)), cgutils.intp_t) for row in rows]
        for row, cell_index in zip(rows, cell_indices, strict=True):
            added = cell(ir.Undefined)
            for i, buffer in enumerate(cgutils.unpack_tuple(builder, arguments[3])):
                added = builder.insert_element(added, builder.load(address(amounts[i], buffer, row)), INDEX(i))
            first = builder.mul(cell_index, cgutils.intp_t(cell.count))
            pointer = builder.bitcast(address(cells, arguments[0], first, cell.count), cell.as_pointer())
            builder.store(emit_add(builder, cells, builder.load(pointer, align=4), added), pointer, align=4)

    return types.none(cells, indices, types.int64, amounts), build


@intrinsic
def unzip(_typing: Any, first: Any, second: Any) -> Any:
    """Two vectors: the even and the odd lanes of `first` followed by `second`."""
    both = types.UniTuple(first, 2)

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        halves = [_shuffle(builder, arguments[0], arguments[1], list(range(parity, 2 * LANES, 2))) for parity in (0, 1)]
        return context.make_tuple(builder, both, halves)

    return both(first, second), build


@intrinsic
def select(_typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false`, lane by lane or on scalars, and never as a branch."""
    result = _common_vector_type(if_true, if_false) or _typing.unify_types(
        types.unliteral(if_true), types.unliteral(if_false)
    )
    if condition == _MASK and not isinstance(result, VectorType):
        result = VectorType(result)

    def build(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        sides = zip(arguments[1:], call.args[1:], strict=True)
        if isinstance(result, VectorType):
            return builder.select(arguments[0], *(emit_spread(context, builder, *side, result) for side in sides))
        chosen = builder.select(arguments[0], *(context.cast(builder, *side, result) for side in sides))
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return result(condition, if_true, if_false), build


@intrinsic
def convert(_typing: Any, vector: Any, item_class: Any) -> Any:
    """Signed integer lanes as floats, or as integers of another width. Floats stay floats, and a scalar is cast."""
    if not isinstance(vector, VectorType):
        scalar = item_class.dtype

        def cast(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
            return context.cast(builder, arguments[0], vector, scalar)

        return scalar(vector, item_class), cast
    result = VectorType(item_class.dtype)

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        if result == vector:
            return arguments[0]
        if isinstance(result.dtype, types.Float):
            emit = builder.sitofp
        else:
            emit = builder.sext if result.dtype.bitwidth > vector.dtype.bitwidth else builder.trunc
        return emit(arguments[0], context.get_value_type(result))

    return result(vector, item_class), build


@intrinsic
def reinterpret(_typing: Any, value: Any, item_class: Any) -> Any:
    """The bits of a scalar, or of each lane, as another type of the same width."""
    result = VectorType(item_class.dtype) if isinstance(value, VectorType) else item_class.dtype

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value, item_class), build


def _reduction(on_floats: Callable[..., Any], on_ints: Callable[..., Any]) -> Any:
    """An intrinsic that reduces a vector to a scalar, pairwise and in the same order on every processor."""

    @intrinsic
    def reduce(_typing: Any, vector: Any) -> Any:
        def build(_context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
            combine = on_floats if isinstance(vector.dtype, types.Float) else on_ints
            lanes = arguments[0]
            for distance in (4, 2, 1):
                lanes = combine(builder, lanes, _shuffle(builder, lanes, lanes, [i ^ distance for i in range(LANES)]))
            return builder.extract_element(lanes, INDEX(0))

        return vector.dtype(vector), build

    return reduce


# The sum, the minimum and the maximum of a vector's lanes.
total = _reduction(ir.IRBuilder.fadd, ir.IRBuilder.add)
lowest = _reduction(_extreme(ir.IRBuilder.fcmp_ordered, "<"), _extreme(ir.IRBuilder.icmp_signed, "<"))
highest = _reduction(_extreme(ir.IRBuilder.fcmp_ordered, ">"), _extreme(ir.IRBuilder.icmp_signed, ">"))


@intrinsic
def running_total(_typing: Any, vector: Any) -> Any:
    """The cumulative sum of a vector's lanes.

    Each step adds the last lane of a block to the next block (Sklansky, 1960). Unlike shifts by 1, 2 and 4 lanes, only
    the last step crosses from one half of the vector to the other, which is slow if the halves are two registers.
    """

    def build(_context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for block in (1, 2, 4):
            carried = _shuffle(builder, sums, sums, [(lane & -2 * block) + block - 1 for lane in range(LANES)])
            is_second_block = ir.VectorType(ir.IntType(1), LANES)([lane & block != 0 for lane in range(LANES)])
            sums = builder.select(is_second_block, emit_add(builder, vector, sums, carried), sums)
        return sums

    return vector(vector), build


@intrinsic
def last_lane(_typing: Any, vector: Any) -> Any:
    """The last lane, in every lane."""
    return vector(vector), lambda _, builder, __, args: _shuffle(builder, args[0], args[0], [LANES - 1] * LANES)


@intrinsic
def bits_of(_typing: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i of a mask, so zero if no lane is true."""

    def build(_context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), cgutils.intp_t)

    return types.int64(mask), build


@intrinsic
def count_of(_typing: Any, mask: Any) -> Any:
    """The number of true lanes in a mask."""

    def build(_context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        return builder.zext(builder.ctpop(builder.bitcast(arguments[0], ir.IntType(LANES))), cgutils.intp_t)

    return types.int64(mask), build


@intrinsic
def zeros_like(_typing: Any, buffer: Any) -> Any:
    """A vector of zeros, with the type of the buffer's items."""
    vector = VectorType(buffer.dtype)
    return vector(buffer), lambda context, *_: context.get_value_type(vector)(None)


@helper
def whole_vectors(n: int) -> int:
    """`n` rounded up to a multiple of LANES."""
    return (n + LANES - 1) & -LANES


@helper
def lanes_below(start: int, n: int) -> Vector:
    """The mask of the lanes that are among the first `n` items, in the vector that begins at item `start`."""
    return lane_numbers() < n - start


@helper
def bit_length(value: int) -> int:
    """`int.bit_length` for a non-negative int64."""
    return 64 - leading_zeros(value)
