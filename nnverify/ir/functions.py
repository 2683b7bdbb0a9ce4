"""The functions of one variable, other than ReLU, that a network may apply."""

from enum import IntEnum, auto


class Function(IntEnum):
    SIGMOID = auto()
    TANH = auto()
    ERF = auto()
    GELU = auto()  # z·Φ(z)
    SILU = auto()  # z·sigmoid(z)
    SOFTPLUS = auto()
    EXP = auto()
    LOG = auto()
    POWER = auto()  # z to the node's exponent: squares, roots and reciprocals too
    SIN = auto()
    COS = auto()
    STEP = auto()  # 1 where z ≥ 0, else 0
    SIGN = auto()
    FLOOR = auto()
