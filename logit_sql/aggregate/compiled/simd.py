"""Pointers, vector registers and calls by address, which Numba lacks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model

# Numba keys its cache by these features, so code that it loads was built with the same width.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDTH = 8 if "+avx512f" in _FEATURES else 4  # doubles in a register
SIDE = 4 if WIDTH == 8 else 3  # of a square of vectors that fits in the registers
LINE = 8  # doubles in a line of the cache
_WORD = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_DOUBLES = types.CPointer(types.float64)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = _VectorType()
_square = types.UniTuple(_vector, SIDE * SIDE)


def _call(builder: Any, name: str, result: Any, args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _lanes(first: int, count: int) -> Any:
    return ir.Constant(ir.VectorType(_WORD, count), list(range(first, first + count)))


def _in_every_lane(builder: Any, value: Any) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, WIDTH), None)
    for lane in range(WIDTH):
        vector = builder.insert_element(vector, value, _WORD(lane))
    return vector


def _pointer(pointer: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.gep(builder.inttoptr(args[0], context.get_value_type(pointer)), [args[1]])

    return intrinsic(lambda _context, address, offset: (pointer(types.int64, types.int64), generate))


doubles_at, codes_at = _pointer(_DOUBLES), _pointer(types.CPointer(types.uint32))


def _vector_address(builder: Any, args: Any) -> Any:
    return builder.bitcast(builder.gep(args[0], [args[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_context: Any, pointer: Any, index: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_vector_address(builder, args), align=8)

    return _vector(_DOUBLES, types.int64), generate


@intrinsic
def load_until(_context: Any, pointer: Any, index: Any, end: Any) -> Any:
    """Lanes from `end` on are zero, and their memory is not read."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        count = builder.trunc(builder.sub(args[2], args[1]), _WORD)
        mask = builder.icmp_signed("<", _lanes(0, WIDTH), _in_every_lane(builder, count))
        masked = [_vector_address(builder, args), _WORD(8), mask, ir.Constant(_VECTOR, None)]
        return _call(builder, f"llvm.masked.load.v{WIDTH}f64.p0", _VECTOR, masked)

    return _vector(_DOUBLES, types.int64, types.int64), generate


@intrinsic
def store(_context: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _vector_address(builder, args), align=8)

    return types.void(_DOUBLES, types.int64, _vector), generate


@intrinsic
def prefetch(_context: Any, pointer: Any, index: Any) -> Any:
    """A hint to load into the second-level cache. It is harmless at any address."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), ir.IntType(8).as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _WORD(0), _WORD(2), _WORD(1)])

    return types.void(_DOUBLES, types.int64), generate


@intrinsic
def filled(_context: Any, value: Any) -> Any:
    return _vector(types.float64), lambda _context, builder, _signature, args: _in_every_lane(builder, args[0])


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


@intrinsic
def multiply_add(_context: Any, a: Any, b: Any, c: Any) -> Any:
    return _vector(_vector, _vector, _vector), lambda _context, builder, _signature, args: _multiply_add(builder, *args)


@intrinsic
def magnitude(_context: Any, vector: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fabs.v{WIDTH}f64", _VECTOR, args)

    return _vector(_vector), generate


def _lesser(builder: Any, least: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", other, least), other, least)


@intrinsic
def lesser(_context: Any, least: Any, other: Any) -> Any:
    """A NaN in `other` is passed over."""
    return _vector(_vector, _vector), lambda _context, builder, _signature, args: _lesser(builder, *args)


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            halves = [builder.shuffle_vector(vector, vector, _lanes(low, half)) for low in (0, half)]
            vector = combine(builder, *halves)
        return builder.extract_element(vector, _WORD(0))

    return intrinsic(lambda _context, vector: (types.float64(_vector), generate))


sum_of, least_of = _across_lanes(ir.IRBuilder.fadd), _across_lanes(_lesser)


@intrinsic
def load_square(_context: Any, pointer: Any) -> Any:
    """SIDE * SIDE vectors, as a tuple that stays in registers."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, _adjacent(builder, args[0], SIDE * SIDE))

    return _square(_DOUBLES), generate


@intrinsic
def store_square(_context: Any, pointer: Any, square: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        for k, vector in enumerate(cgutils.unpack_tuple(builder, args[1])):
            builder.store(vector, _vector_address(builder, (args[0], _WORD(k * WIDTH))), align=8)

    return types.void(_DOUBLES, _square), generate


def _adjacent(builder: Any, pointer: Any, count: int) -> list[Any]:
    return [builder.load(_vector_address(builder, (pointer, _WORD(k * WIDTH))), align=8) for k in range(count)]


def _with_products(pairs: list[tuple[int, int]]) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, args[0])
        left, right = (_adjacent(builder, pointer, SIDE) for pointer in args[1:])
        for j, k in pairs:
            sums[j * SIDE + k] = _multiply_add(builder, left[j], right[k], sums[j * SIDE + k])
        return cgutils.pack_array(builder, sums)

    return intrinsic(lambda _context, square, left, right: (_square(_square, _DOUBLES, _DOUBLES), generate))


# A square plus the products of SIDE adjacent vectors with SIDE others: all, or those of the lower triangle.
with_products = _with_products([(j, k) for j in range(SIDE) for k in range(SIDE)])
with_lower_products = _with_products([(j, k) for j in range(SIDE) for k in range(j + 1)])


@intrinsic
def with_outer_product(_context: Any, square: Any, numbers: Any, stride: Any, vectors: Any) -> Any:
    """A square plus the products of SIDE numbers that lie `stride` apart with SIDE adjacent vectors."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums, right = cgutils.unpack_tuple(builder, args[0]), _adjacent(builder, args[3], SIDE)
        for j in range(SIDE):
            place = builder.gep(args[1], [builder.mul(args[2], args[2].type(j))])
            left = _in_every_lane(builder, builder.load(place))
            for k in range(SIDE):
                sums[j * SIDE + k] = _multiply_add(builder, left, right[k], sums[j * SIDE + k])
        return cgutils.pack_array(builder, sums)

    return _square(_square, _DOUBLES, types.int64, _DOUBLES), generate


@intrinsic
def store_transposed(_context: Any, columns: Any, row: Any, target: Any, stride: Any) -> Any:
    """WIDTH rows of the WIDTH columns whose addresses lie at `columns`, as vectors that start `stride` apart."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        addresses = builder.inttoptr(args[0], ir.DoubleType().as_pointer().as_pointer())
        pointers = [builder.load(builder.gep(addresses, [_WORD(k)])) for k in range(WIDTH)]
        vectors = [builder.load(_vector_address(builder, (pointer, args[1])), align=8) for pointer in pointers]
        half = WIDTH // 2
        zips = [[lane for k in range(low, low + half) for lane in (k, k + WIDTH)] for low in (0, half)]
        masks = [ir.Constant(ir.VectorType(_WORD, WIDTH), lanes) for lanes in zips]
        for _ in range(half.bit_length()):  # so many perfect shuffles make a transpose
            vectors = [builder.shuffle_vector(a, b, mask) for a, b in zip(vectors, vectors[half:]) for mask in masks]
        for k, vector in enumerate(vectors):
            builder.store(vector, _vector_address(builder, (args[2], builder.mul(args[3], args[3].type(k)))), align=8)

    return types.void(types.int64, types.int64, _DOUBLES, types.int64), generate


@intrinsic
def call_loop(_context: Any, function: Any, arguments: Any, length: Any, strides: Any, data: Any) -> Any:
    """Call the inner loop of a NumPy ufunc. Everything is passed by address."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        loop = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [pointer] * 4).as_pointer())
        builder.call(loop, [builder.inttoptr(arg, pointer) for arg in args[1:]])

    return types.void(*[types.int64] * 5), generate


def compiled(function: Callable[..., Any], nogil: bool = True) -> Any:
    # Reordering sums lets them vectorise; NaN and infinity must still come through.
    settings = {"nogil": nogil, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return njit(cache=True, **settings)(function)
    except RuntimeError:  # no writable cache folder
        return njit(**settings)(function)


# Several times faster than NumPy's own ways, which tells when every block has hundreds of columns.
@partial(compiled, nogil=False)
def address_of(array: Any) -> int:
    return int(np.int64(array.ctypes.data))
