"""Element types, and the names of operators."""

import enum
from typing import Any

import numpy as np


class DType(enum.IntEnum):
    """An element type. They stand in order of rank: a binary operation takes the higher."""

    BOOL = 0
    INT8 = 1
    INT16 = 2
    INT32 = 3
    INT64 = 4
    FLOAT32 = 5
    FLOAT64 = 6

    def __str__(self) -> str:
        return self.name.lower()

    def __bool__(self) -> bool:
        """Or BOOL, which ranks 0, would pass for None."""
        return True

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    @property
    def is_float(self) -> bool:
        return self >= DType.FLOAT32

    @property
    def is_int(self) -> bool:
        return DType.INT8 <= self <= DType.INT64

    @property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY[self]

    @property
    def size(self) -> int:
        return _NUMPY[self].itemsize

    def accepts(self, value: object) -> bool:
        """Whether a scalar of this type takes the value: one of its own type, or an integer for a float."""
        if DType.of(type(value)) is self or (self.is_int and isinstance(value, enum.IntEnum)):
            return True
        is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64)
        return self.is_float and is_integer

    @staticmethod
    def of(description: Any) -> "DType | None":
        """The type that a Python type, NumPy type or dtype stands for, if it is one of ours."""
        if not isinstance(description, type | np.dtype):
            return None
        try:
            return _FROM_NUMPY.get(np.dtype(description))
        except TypeError:
            return None


_NUMPY = {dtype: np.dtype(str(dtype)) for dtype in DType}
_FROM_NUMPY = {numpy: dtype for dtype, numpy in _NUMPY.items()}


class Op(enum.Enum):
    """An operator, which `operators.py` describes. Its operands have one type, but for SELECT's condition."""

    ADD = "+"
    SUB = "-"
    MUL = "*"
    DIV = "/"
    MOD = "%"
    POW = "**"
    LT = "<"
    LE = "<="
    GT = ">"
    GE = ">="
    EQ = "=="
    NE = "!="
    AND = "and"
    OR = "or"
    NOT = "not"
    NEG = "neg"
    CAST = "cast"
    SELECT = "select"
    STRAYS = "strays"
    """Takes an access, and is true where one of its run-time subscripts lies outside the array."""
    ABS = "abs"
    MIN = "min"
    MAX = "max"
    SQRT = "sqrt"
    FLOOR = "floor"
    CEIL = "ceil"
    TRUNC = "trunc"
    ROUND = "round"
    ROUND_AWAY = "round_away_from_zero"
    ISFINITE = "isfinite"
    ISINF = "isinf"
    ISNAN = "isnan"
    SIN = "sin"
    COS = "cos"
    TAN = "tan"
    ASIN = "asin"
    ACOS = "acos"
    ATAN = "atan"
    SINH = "sinh"
    COSH = "cosh"
    TANH = "tanh"
    ASINH = "asinh"
    ACOSH = "acosh"
    ATANH = "atanh"
    CBRT = "cbrt"
    EXP = "exp"
    LOG = "log"
    LOG10 = "log10"
    GAMMA = "gamma"
    ERF = "erf"
    ERFC = "erfc"
    ATAN2 = "atan2"
    SIGN = "sign"
    FLOOR_DIV = "//"
    EXP2 = "exp2"
    EXPM1 = "expm1"
    LOG2 = "log2"
    LOG1P = "log1p"
    HYPOT = "hypot"
    COPYSIGN = "copysign"
    BIT_AND = "bit_and"
    BIT_OR = "bit_or"
    BIT_XOR = "bit_xor"
    LEFT_SHIFT = "left_shift"
    RIGHT_SHIFT = "right_shift"
    WITHIN_REACH = "within_reach"
    """Takes a run-time offset in I or J and a constant, and gives the offset. It strays if it is larger."""
    NEARBY = "nearby"
    """A gather at such offsets, which `nearby.py` describes."""
    ATOMIC_ADD = "atomic_add"
    """`x = atomic_add(x, y)` counts each of the points that have the same `x`, though they run at once."""
    IF_SEEDED = "if_seeded"
    """Takes an adjoint and a product of it, and gives the product, or 0 where the adjoint is 0."""
