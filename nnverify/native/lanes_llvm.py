"""Teaches numba the operations of `lanes`, as LLVM vector instructions.

LLVM does not find these by itself: it cannot rule out that the rows of a table overlap, and its run-time
checks cost more than sixteen multiplications do.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from nnverify.native import lanes

_FUSE = ("contract",)  # allows fused multiply-add, which every rounding bound here covers; nothing else


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        super().__init__(f"Lanes({dtype})")
        self.dtype = dtype


def _vector(dtype: Any) -> Any:
    return ir.VectorType(ir.DoubleType() if dtype == types.float64 else ir.FloatType(), lanes.WIDTH)


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _vector(kind.dtype)))


def _precision(kinds: list[Any]) -> Any:
    """That of an operation's vectors and tables, or else of its number. None if they differ."""
    found = {kind.dtype for kind in kinds if isinstance(kind, _Lanes | types.Array)} or {kinds[-1]}
    return found.pop() if len(found) == 1 else None


def _define(function: Callable[..., Any], result: Any, parameters: list[Any], emit: Callable[..., Any]) -> None:
    """`emit` gets the IR builder and the arguments, floats spread over all lanes and a table as its memory."""

    def typer(a: Any, b: Any = None, c: Any = None) -> Any:
        given = [kind for kind in (a, b, c) if kind is not None]
        fits = len(given) == len(parameters) and all(map(isinstance, given, parameters)) and _precision(given)
        return None if not fits else _Lanes(fits) if result is _Lanes else result

    def lower(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        dtype = _precision(signature.args)

        def convert(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                memory = context.make_array(kind)(context, builder, value).data
                return builder.bitcast(memory, _vector(dtype).as_pointer())
            if isinstance(kind, types.Integer):
                return context.cast(builder, value, kind, types.intp)
            return value if isinstance(kind, _Lanes) else _spread(builder, context.cast(builder, value, kind, dtype))

        value = emit(builder, *map(convert, signature.args, values))
        return context.get_dummy_value() if result == types.none else value

    type_callable(function)(lambda context: typer)
    lower_builtin(function, *parameters)(lower)


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes.WIDTH)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes.WIDTH)(None))


def _only(builder: Any, lane: Any, value: Any) -> Any:
    numbers = ir.VectorType(lane.type, lanes.WIDTH)(list(range(lanes.WIDTH)))
    return builder.select(builder.icmp_signed("==", numbers, _spread(builder, lane)), value, value.type(None))


def _is_zero(builder: Any, value: Any) -> Any:
    mask = builder.bitcast(builder.fcmp_unordered("!=", value, value.type(None)), ir.IntType(lanes.WIDTH))
    return builder.icmp_unsigned("==", mask, mask.type(0))


def _if_negative(builder: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", test, test.type(None)), chosen, otherwise)


def _intrinsic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        own = f"llvm.{name}.v{lanes.WIDTH}{value.type.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(value.type, [value.type]), own)
        return builder.call(function, [value])

    return emit


def register() -> None:
    number, row = types.Float, [types.Array, types.Integer]
    _define(lanes.filled, _Lanes, [number], lambda b, x: x)
    _define(lanes.only, _Lanes, [types.Integer, number], _only)
    _define(lanes.load, _Lanes, row, lambda b, table, i: b.load(b.gep(table, [i]), align=4))
    _define(lanes.store, types.none, [*row, _Lanes], lambda b, t, i, x: b.store(x, b.gep(t, [i]), align=4))
    _define(lanes.positive_part, _Lanes, [_Lanes], lambda b, x: _if_negative(b, x, x.type(None), x))
    _define(lanes.if_negative, _Lanes, [_Lanes] * 3, _if_negative)
    _define(lanes.is_zero, types.boolean, [_Lanes], _is_zero)
    _define(lanes.root, _Lanes, [_Lanes], _intrinsic("sqrt"))
    _define(abs, _Lanes, [_Lanes], _intrinsic("fabs"))
    for pair in ([_Lanes, _Lanes], [_Lanes, number], [number, _Lanes]):
        _define(operator.add, _Lanes, pair, lambda b, x, y: b.fadd(x, y, flags=_FUSE))
        _define(operator.sub, _Lanes, pair, lambda b, x, y: b.fsub(x, y, flags=_FUSE))
        _define(operator.mul, _Lanes, pair, lambda b, x, y: b.fmul(x, y, flags=_FUSE))
    _define(operator.truediv, _Lanes, [_Lanes, _Lanes], lambda b, x, y: b.fdiv(x, y))
