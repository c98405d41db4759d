"""Pointers, vector registers and calls by address, which Numba lacks."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model

# Numba keys its cache by these features, so code that it loads was built with the same width.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDTH = 8 if "+avx512f" in _FEATURES else 4  # doubles in a register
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
def store(_context: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _vector_address(builder, args), align=8)

    return types.void(_DOUBLES, types.int64, _vector), generate


@intrinsic
def prefetch(_context: Any, pointer: Any, index: Any) -> Any:
    """A hint to load into the second-level cache. It is harmless at any address."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        word, bytes_at = ir.IntType(32), ir.IntType(8).as_pointer()
        hint = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.VoidType(), [bytes_at, *[word] * 3]), "llvm.prefetch.p0"
        )
        builder.call(hint, [builder.bitcast(builder.gep(args[0], [args[1]]), bytes_at), word(0), word(2), word(1)])

    return types.void(_DOUBLES, types.int64), generate


@intrinsic
def filled(_context: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = ir.Constant(_VECTOR, None)
        for lane in range(WIDTH):
            vector = builder.insert_element(vector, args[0], ir.IntType(32)(lane))
        return vector

    return _vector(types.float64), generate


@intrinsic
def multiply_add(_context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(args[0], args[1], flags=["contract"]), args[2], flags=["contract"])

    return _vector(_vector, _vector, _vector), generate


@intrinsic
def call_loop(_context: Any, function: Any, arguments: Any, length: Any, strides: Any, data: Any) -> Any:
    """Call the inner loop of a NumPy ufunc. Everything is passed by address."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        loop = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [pointer] * 4).as_pointer())
        builder.call(loop, [builder.inttoptr(arg, pointer) for arg in args[1:]])

    return types.void(*[types.int64] * 5), generate


def compiled(function: Callable[..., Any]) -> Any:
    # Reordering sums lets them vectorise; NaN and infinity must still come through.
    settings = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return njit(cache=True, **settings)(function)
    except RuntimeError:  # no writable cache folder
        return njit(**settings)(function)
