"""Arrays as kernels see them: a bare pointer, with no shape, strides or negative indices.

An array is seven machine words and a buffer is one, which makes tuples of them cheap to compile and to pass.
Under NUMBA_BOUNDSCHECK=1 a buffer also carries its length, and every access is checked.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model
from numba.np.numpy_support import as_dtype, from_dtype

from forestkit.compiled.jit import CHECKS_BOUNDS

CACHE_LINE = 64  # Bytes.

# Each of these types is a contiguous NumPy array in Python, and a buffer once a kernel has called `as_buffers`.
type Floats = Any  # float64
type Ints = Any  # int32
type Longs = Any  # int64
type Bytes = Any  # uint8 or bool
type Records = Any  # a structured type


class BufferType(types.Type):
    """numba's type for a buffer of `dtype` items."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Buffer({dtype})")


@register_model(BufferType)
class _BufferModel(models.StructModel):
    def __init__(self, manager: Any, buffer: BufferType) -> None:
        length = [("length", types.int64)] if CHECKS_BOUNDS else []
        super().__init__(manager, buffer, [("data", types.CPointer(buffer.dtype)), *length])


def _make_buffer(context: Any, builder: Any, buffer_type: BufferType, data: Any, length: Any) -> Any:
    value = context.get_value_type(buffer_type)(ir.Undefined)
    value = builder.insert_value(value, builder.bitcast(data, value.type.elements[0]), 0)
    return builder.insert_value(value, length, 1) if CHECKS_BOUNDS else value


def item_pointer(context: Any, builder: Any, call: Any, arguments: Any, n_items: int = 1) -> Any:
    """Emit the address of `buffer[index]`, for a call whose first two arguments are a buffer and an index.

    If bounds are checked, all `n_items` items from that address must lie in the buffer.
    """
    index = context.cast(builder, arguments[1], call.args[1], types.int64)
    if CHECKS_BOUNDS:
        last_start = builder.sub(builder.extract_value(arguments[0], 1), index.type(n_items))
        is_before = builder.icmp_signed("<", index, index.type(0))
        is_beyond = builder.icmp_signed(">", index, last_start)
        with cgutils.if_unlikely(builder, builder.or_(is_before, is_beyond)):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(builder.extract_value(arguments[0], 0), [index], inbounds=True)


@infer_global(operator.getitem)
@infer_global(operator.setitem)
class _ItemAccess(AbstractTemplate):
    def generic(self, arguments: Any, _keywords: Any) -> Any:
        buffer, _index, *value = arguments
        if not isinstance(buffer, BufferType):
            return None
        if value:
            return signature(types.none, buffer, types.int64, buffer.dtype)
        return signature(buffer.dtype, buffer, types.int64)


@lower_builtin(operator.getitem, BufferType, types.int64)
def _get_item(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    return context.unpack_value(builder, call.return_type, item_pointer(context, builder, call, arguments))


@lower_builtin(operator.setitem, BufferType, types.int64, types.Any)
def _set_item(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    context.pack_value(builder, call.args[2], arguments[2], item_pointer(context, builder, call, arguments))
    return context.get_dummy_value()


def _buffer_type_of(kind: Any) -> Any:
    """The numba type `kind` with each array type in it replaced by a buffer type."""
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypeError("Kernels take contiguous arrays only.")
        return BufferType(kind.dtype)
    if isinstance(kind, types.BaseTuple):
        fields = [_buffer_type_of(field) for field in kind]
        return types.BaseTuple.from_types(fields, getattr(kind, "instance_class", None))
    return kind


def _convert(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        return _make_buffer(context, builder, _buffer_type_of(kind), array.data, array.nitems)
    if isinstance(kind, types.BaseTuple):
        fields = [_convert(context, builder, field, builder.extract_value(value, i)) for i, field in enumerate(kind)]
        return context.make_tuple(builder, _buffer_type_of(kind), fields)
    return value


@intrinsic
def as_buffers(_typing: Any, value: Any) -> Any:
    """`value` with each array in it, at any depth of tuples, turned into a flat buffer."""
    return _buffer_type_of(value)(value), lambda context, builder, _, args: _convert(context, builder, value, args[0])


@intrinsic
def offset(_typing: Any, buffer: Any, start: Any) -> Any:
    """`buffer[start:]`."""

    def build(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        length = builder.sub(builder.extract_value(arguments[0], 1), arguments[1]) if CHECKS_BOUNDS else None
        return _make_buffer(context, builder, buffer, item_pointer(context, builder, call, arguments, 0), length)

    return buffer(buffer, types.int64), build


@intrinsic(prefer_literal=True)
def local_longs(_typing: Any, length: Any) -> Any:
    """A buffer of a constant length on the stack. Once the loops over it are unrolled, it lives in registers."""
    buffer = BufferType(types.int64)

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        data = cgutils.alloca_once(builder, ir.ArrayType(ir.IntType(64), length.literal_value))
        return _make_buffer(context, builder, buffer, data, arguments[0])

    return buffer(length), build


@intrinsic
def prefetch(_typing: Any, buffer: Any, index: Any) -> Any:
    """Start to fetch `buffer[index]` into the cache. The index may be out of bounds."""

    def build(_context: Any, builder: Any, _call: Any, arguments: Any) -> None:
        pointer = builder.gep(builder.extract_value(arguments[0], 0), [arguments[1]])
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_reading, to_every_level, as_data = map(cgutils.int32_t, (0, 3, 1))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, to_every_level, as_data])

    return types.none(buffer, types.int64), build


def buffer_reader(dtype: Any) -> Any:
    """A compiled function from an address and a length to a buffer of `dtype`. The caller keeps the array alive."""
    buffer = BufferType(from_dtype(np.dtype(dtype)))

    @intrinsic
    def read(_typing: Any, address: Any, length: Any) -> Any:
        def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
            data = builder.inttoptr(arguments[0], cgutils.voidptr_t)
            return _make_buffer(context, builder, buffer, data, arguments[1])

        return buffer(types.int64, types.int64), build

    return read


@intrinsic
def viewed_as(_typing: Any, buffer: Any, item_class: Any) -> Any:
    """`buffer.view(item_class)`."""
    viewed = BufferType(item_class.dtype)

    def build(context: Any, builder: Any, _call: Any, arguments: Any) -> Any:
        length = None
        if CHECKS_BOUNDS:
            old_size, new_size = (cgutils.intp_t(as_dtype(kind.dtype).itemsize) for kind in (buffer, viewed))
            length = builder.sdiv(builder.mul(builder.extract_value(arguments[0], 1), old_size), new_size)
        return _make_buffer(context, builder, viewed, builder.extract_value(arguments[0], 0), length)

    return viewed(buffer, item_class), build


def working_array(n_items: int, dtype: Any = np.float64) -> np.ndarray:
    """Zeros that begin on a cache line: a vector that straddles two lines takes twice as long to load or store."""
    n_bytes = n_items * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:n_bytes].view(dtype)


def read_only(array: np.ndarray) -> np.ndarray:
    """A view of `array` that cannot be written.

    numba compiles a kernel separately for writable and read-only arrays, so all inputs are passed as read-only.
    """
    view = array.view()
    view.flags.writeable = False
    return view
