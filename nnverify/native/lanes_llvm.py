"""Teaches numba the operations of `lanes`, as LLVM vector instructions.

LLVM does not find these by itself: it cannot rule out that the rows of a table overlap, and its run-time
checks cost more than sixteen multiplications do.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from nnverify.native import lanes

_VECTOR = ir.VectorType(ir.DoubleType(), lanes.WIDTH)
_ZERO = ir.Constant(_VECTOR, None)
_FUSE = ("contract",)  # allows fused multiply-add, which every rounding bound here covers; nothing else


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")
_TABLE = types.float64[:, ::1]
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(function: Callable[..., Any], result: Any, parameters: list[Any], emit: Callable[..., Any]) -> None:
    """`emit` gets the IR builder and the arguments, floats spread over all lanes and a table as its memory."""

    def typer(a: Any, b: Any = None, c: Any = None) -> Any:
        given = [kind for kind in (a, b, c) if kind is not None]
        kinds = [types.Integer if isinstance(kind, types.Integer) else kind for kind in given]
        return result if kinds == parameters else None

    def lower(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        def convert(kind: Any, value: Any) -> Any:
            if kind == _TABLE:
                memory = context.make_array(kind)(context, builder, value).data
                return builder.bitcast(memory, _VECTOR.as_pointer())
            if isinstance(kind, types.Integer):
                return context.cast(builder, value, kind, types.intp)
            return _spread(builder, value) if kind == types.float64 else value

        value = emit(builder, *map(convert, signature.args, values))
        return context.get_dummy_value() if result == types.none else value

    type_callable(function)(lambda context: typer)
    lower_builtin(function, *parameters)(lower)


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_ZERO, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), lanes.WIDTH), None))


def _only(builder: Any, lane: Any, value: Any) -> Any:
    numbers = _VECTOR([float(number) for number in range(lanes.WIDTH)])
    wanted = _spread(builder, builder.sitofp(lane, ir.DoubleType()))
    return builder.select(builder.fcmp_ordered("==", numbers, wanted), value, _ZERO)


def _is_zero(builder: Any, value: Any) -> Any:
    mask = builder.bitcast(builder.fcmp_unordered("!=", value, _ZERO), ir.IntType(lanes.WIDTH))
    return builder.icmp_unsigned("==", mask, mask.type(0))


def _absolute(builder: Any, value: Any) -> Any:
    bits = ir.VectorType(ir.IntType(64), lanes.WIDTH)
    return builder.bitcast(builder.and_(builder.bitcast(value, bits), bits([2**63 - 1] * lanes.WIDTH)), _VECTOR)


def register() -> None:
    row = [_TABLE, types.Integer]
    _define(lanes.filled, _LANES, [types.float64], lambda b, x: x)
    _define(lanes.only, _LANES, [types.Integer, types.float64], _only)
    _define(lanes.load, _LANES, row, lambda b, table, i: b.load(b.gep(table, [i]), align=8))
    _define(lanes.store, types.none, [*row, _LANES], lambda b, t, i, x: b.store(x, b.gep(t, [i]), align=8))
    _define(lanes.positive_part, _LANES, [_LANES], lambda b, x: b.select(b.fcmp_ordered("<", x, _ZERO), _ZERO, x))
    _define(lanes.is_zero, types.boolean, [_LANES], _is_zero)
    _define(abs, _LANES, [_LANES], _absolute)
    for pair in ([_LANES, _LANES], [_LANES, types.float64], [types.float64, _LANES]):
        _define(operator.add, _LANES, pair, lambda b, x, y: b.fadd(x, y, flags=_FUSE))
        _define(operator.sub, _LANES, pair, lambda b, x, y: b.fsub(x, y, flags=_FUSE))
        _define(operator.mul, _LANES, pair, lambda b, x, y: b.fmul(x, y, flags=_FUSE))
