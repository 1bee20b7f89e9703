"""Rules for solvers, factorisations and functions of matrices."""

from typing import Any

import numpy as np

from stencilgen.derivatives.library.jacobians import (
    Call,
    Jacobian,
    Map,
    Rule,
    other_factors,
    require,
    summed_to,
    weighted,
)
from stencilgen.derivatives.library.products import conjugate_transpose as _h

_SAME = Jacobian(lambda seed: seed, lambda change: change)
_HERMITIAN = ("pos", "positive definite", "her", "hermitian")


def _triangle(xp: Any, is_lower: bool, offset: int = 0) -> Map:
    """Keeps one triangle. With an offset of 1, that lacks the diagonal."""
    return lambda a: xp.tril(a, -offset) if is_lower else xp.triu(a, offset)


def _from_triangle(xp: Any, is_lower: bool) -> Jacobian:
    """Makes a Hermitian matrix of one triangle, which is all that LAPACK reads of it."""
    strict = _triangle(xp, is_lower, 1)

    def diagonal(a: Any) -> Any:
        return a.real * xp.eye(a.shape[-1], dtype=a.real.dtype)

    return Jacobian(
        lambda a: strict(a + _h(a)) + diagonal(a), lambda a: strict(a) + _h(strict(a)) + diagonal(a)
    )


def _system(call: Call, place: int, b: Any, solve: Map, solve_back: Map, matrix: Jacobian) -> Jacobian:
    """That of the `x` in `m @ x = b`. The solvers take columns, for `m` and for its conjugate transpose.

    `matrix` is the Jacobian of `m` by the argument that holds it.
    """
    xp, b = call.xp, call.xp.asarray(b)
    is_vector = b.ndim == 1 or (place == 0 and len(call.result_shape) < call.varied.ndim)

    def columns(values: Any) -> Any:
        return values[..., None] if is_vector else values

    if place:
        return Jacobian(lambda seed: summed_to(xp, solve_back(columns(seed)), columns(b).shape))
    x = columns(call.result)
    return Jacobian(
        lambda seed: matrix.transposed(summed_to(xp, -solve_back(columns(seed)) @ _h(x), call.varied.shape)),
        lambda change: -solve(matrix.of(change) @ x),
    )


def _solve(
    call: Call,
    a: Any,
    b: Any,
    *,
    lower: bool = False,
    assume_a: str | None = None,
    check_finite: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
) -> Jacobian:
    xp, place, a = call.xp, call.which(a, b), call.xp.asarray(a)
    is_hermitian = assume_a in _HERMITIAN or (assume_a in ("sym", "symmetric") and a.dtype.kind != "c")
    require(is_hermitian or assume_a in (None, "gen", "general"), f"`assume_a={assume_a!r}`")
    layout = _from_triangle(xp, lower) if is_hermitian else _SAME
    m, solve = layout.of(a), xp.linalg.solve
    return _system(call, place, b, lambda x: solve(m, x), lambda x: solve(_h(m), x), layout)


def _solve_triangular(
    call: Call,
    a: Any,
    b: Any,
    trans: Any = 0,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
    overwrite_b: bool = False,
) -> Jacobian:
    place, a, kept = call.which(a, b), call.xp.asarray(a), _triangle(call.xp, lower, int(unit_diagonal))
    require(a.ndim == 2, "a stack of matrices")
    turned = _turning(trans)

    def solver(m: Any, is_lower: bool) -> Map:
        return lambda x: call.function(m, x, lower=is_lower, unit_diagonal=unit_diagonal, check_finite=False)

    is_lower = lower == (trans in (0, "N"))
    layout = Jacobian(lambda seed: kept(turned(seed)), lambda change: turned(kept(change)))
    return _system(call, place, b, solver(turned(a), is_lower), solver(_h(turned(a)), not is_lower), layout)


def _turning(trans: Any) -> Map:
    return (lambda a: a) if trans in (0, "N") else (lambda a: a.T) if trans in (1, "T") else _h


def _solve_banded(
    call: Call,
    l_and_u: Any,
    ab: Any,
    b: Any,
    *,
    check_finite: bool = True,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
) -> Jacobian:
    """`ab[above + i - j, j]` is the element `[i, j]`. No dense matrix is made."""
    place, ab, b, (below, above) = call.which(ab, b), np.asarray(ab), np.asarray(b), l_and_u
    require(ab.ndim == 2 and b.ndim <= 2, "a stack of matrices")
    rows = np.arange(size := ab.shape[1]) + np.arange(-above, below + 1)[:, None]
    is_inside, rows = (rows >= 0) & (rows < size), rows % size
    opposite = (np.arange(size) + np.arange(-below, above + 1)[:, None]) % size

    def turned(band: Any) -> Any:
        """The bands of the transpose."""
        return np.take_along_axis(np.where(is_inside, band, 0)[::-1], opposite, axis=1)

    def solve_back(seed: Any) -> Any:
        return call.function((above, below), turned(ab).conj(), seed.reshape(size, -1), check_finite=False)

    if place:
        return Jacobian(solve_back)
    x = call.result.reshape(size, -1)

    def apply(change: Any) -> Any:
        product = (turned(change)[..., None] * x[opposite]).sum(axis=0)
        return -call.function(l_and_u, ab, product, check_finite=False)

    return Jacobian(
        lambda seed: np.where(is_inside, -(solve_back(seed)[rows] * x.conj()).sum(axis=2), 0), apply
    )


def _factors(xp: Any, lu: Any, pivots: Any) -> tuple[Any, Any, Any]:
    """`a[order] = lower @ upper`, from what `lu_factor` gives."""
    require(lu.ndim == 2 and lu.shape[0] == lu.shape[1], "anything but one square matrix")
    order = list(range(len(lu)))
    for row, other in enumerate(pivots.tolist()):
        order[row], order[other] = order[other], order[row]
    return xp.asarray(order), xp.tril(lu, -1) + xp.eye(len(lu), dtype=lu.dtype), xp.triu(lu)


def _lu_product(xp: Any, lu: Any, pivots: Any) -> Jacobian:
    """That of the matrix by its packed factors."""
    order, lower, upper = _factors(xp, lu, pivots)
    return Jacobian(
        lambda seed: xp.tril(seed[order] @ _h(upper), -1) + xp.triu(_h(lower) @ seed[order]),
        lambda change: (xp.tril(change, -1) @ upper + lower @ xp.triu(change))[xp.argsort(order)],
    )


def _lu_factor(call: Call, a: Any, *, check_finite: bool = True, overwrite_a: bool = False) -> Jacobian:
    call.which(a)
    xp = call.xp
    order, lower, upper = _factors(xp, *call.result)
    left, right = xp.linalg.inv(lower), xp.linalg.inv(upper)

    def apply(change: Any) -> Any:
        both = left @ change[order] @ right
        return lower @ xp.tril(both, -1) + xp.triu(both) @ upper

    def transposed(seed: Any) -> Any:
        both = xp.tril(_h(lower) @ xp.tril(seed, -1), -1) + xp.triu(xp.triu(seed) @ _h(upper))
        return (_h(left) @ both @ _h(right))[xp.argsort(order)]

    return Jacobian(transposed, apply)


def _lu_solve(
    call: Call,
    lu_and_piv: Any,
    b: Any,
    trans: int = 0,
    *,
    check_finite: bool = True,
    overwrite_b: bool = False,
) -> Jacobian:
    (lu, pivots), turned = lu_and_piv, _turning(trans)
    require(lu.ndim == 2 and (trans != 1 or lu.dtype.kind != "c"), "a stack, or a complex transpose")
    place, layout = call.which(lu, b), _SAME
    if place == 0:
        product = _lu_product(call.xp, lu, pivots)
        layout = Jacobian(lambda x: product.transposed(turned(x)), lambda x: turned(product.of(x)))

    def solver(how: int) -> Map:
        return lambda x: call.function(lu_and_piv, x, trans=how, check_finite=False)

    return _system(call, place, b, solver(trans), solver(0 if trans else 2), layout)


def _cho_solve(call: Call, c_and_lower: Any, b: Any, *, check_finite: bool = True) -> Jacobian:
    (c, is_lower), place = c_and_lower, call.which(c_and_lower[0], b)
    require(c.ndim == 2, "a stack of matrices")
    kept, turned = _triangle(call.xp, is_lower), _turning(0 if is_lower else 2)
    lower = turned(kept(c))

    def solve(x: Any) -> Any:
        return call.function(c_and_lower, x, check_finite=False)

    layout = Jacobian(
        lambda seed: kept(turned((seed + _h(seed)) @ lower)),
        lambda change: (half := turned(kept(change)) @ _h(lower)) + _h(half),
    )
    return _system(call, place, b, solve, solve, layout)


def _cholesky(
    call: Call, a: Any, *, lower: bool | None = None, upper: bool = False, check_finite: bool = True
) -> Jacobian:
    call.which(a)
    xp, is_lower = call.xp, bool(lower) if "scipy" in call.home else not upper
    turned, layout = _turning(0 if is_lower else 2), _from_triangle(xp, is_lower)
    inverse = xp.linalg.inv(factor := turned(call.result))

    def half(values: Any) -> Any:
        return (xp.tril(values) + xp.tril(values, -1)) / 2

    return Jacobian(
        lambda seed: layout.transposed(_h(inverse) @ half(_h(factor) @ xp.tril(turned(seed))) @ inverse),
        lambda change: turned(factor @ half(inverse @ layout.of(change) @ _h(inverse))),
    )


def _inverse(call: Call, a: Any, *, check_finite: bool = True) -> Jacobian:
    call.which(a)
    inverse = call.result
    return Jacobian(
        lambda seed: -_h(inverse) @ seed @ _h(inverse), lambda change: -inverse @ change @ inverse
    )


def _pseudo_inverse(call: Call, a: Any, rcond: Any = None, *, rtol: Any = None) -> Jacobian:
    """Its conjugate transpose maps each singular value `s` to `1 / s`, or below the cutoff to 0."""
    call.which(a)
    xp = call.xp
    left, values, right = xp.linalg.svd(a, full_matrices=False)
    is_kept = values * (right @ call.result @ left).diagonal(0, -2, -1).real > 0.5
    mapped = xp.where(is_kept, 1 / values, 0)
    s, t, f, g = values[..., None], values[..., None, :], mapped[..., None], mapped[..., None, :]
    of_even = xp.where((f == 0) == (g == 0), -f * g, (f - g) / (s - t))
    of_odd = xp.where(f + g == 0, 0, (f + g) / (s + t))

    def derivative(change: Any) -> Any:
        """It is its own transpose."""
        rows, columns = _h(left) @ change, change @ _h(right)
        inner = rows @ _h(right)
        core = (of_even * (inner + _h(inner)) + of_odd * (inner - _h(inner))) / 2
        return (left @ core + (columns - left @ inner) * g**2) @ right + left @ (
            f**2 * (rows - inner @ right)
        )

    return Jacobian(lambda seed: derivative(_h(seed)), lambda change: _h(derivative(change)))


def _power_series(call: Call, a: Any, n: int | None = None) -> Jacobian:
    """A function of `[[a, change], [0, a]]` has its derivative along the change in that corner."""
    call.which(a)
    xp, size = call.xp, a.shape[-1]

    def derivative(m: Any, change: Any) -> Any:
        scale = abs(change).max()
        scale = xp.where(scale > 0, scale, 1)  # or `expm` would scale and square by the change's size
        blocks = xp.zeros((*a.shape[:-2], 2 * size, 2 * size), xp.result_type(m, change))
        blocks[..., :size, :size] = blocks[..., size:, size:] = m
        blocks[..., :size, size:] = change / scale
        return call.again(blocks)[..., :size, size:] * scale

    return Jacobian(lambda seed: derivative(_h(a), seed), lambda change: derivative(a, change))


def _det(call: Call, a: Any, *, check_finite: bool = True) -> Jacobian:
    """The cofactors come from singular values, since the matrix may have no inverse."""
    call.which(a)
    xp = call.xp
    left, values, right = xp.linalg.svd(a)
    cofactors = ((left * other_factors(xp, values, -1)[..., None, :]) @ right).conj()
    return weighted(call, cofactors * xp.linalg.det(left @ right)[..., None, None], (*a.shape[:-2], 1, 1))


def _eigvalsh(call: Call, a: Any, UPLO: str = "L") -> Jacobian:
    call.which(a)
    layout, (_, vectors) = _from_triangle(call.xp, UPLO.upper() == "L"), call.xp.linalg.eigh(a, UPLO)
    return Jacobian(
        lambda seed: layout.transposed((vectors * seed[..., None, :]) @ _h(vectors)),
        lambda change: (vectors.conj() * (layout.of(change) @ vectors)).sum(axis=-2),
    )


RULES: dict[str, Rule] = {
    "solve": _solve,
    "solve_triangular": _solve_triangular,
    "solve_banded": _solve_banded,
    "lu_factor": _lu_factor,
    "lu_solve": _lu_solve,
    "cho_solve": _cho_solve,
    "cholesky": _cholesky,
    "inv": _inverse,
    "pinv": _pseudo_inverse,
    "matrix_power": _power_series,
    "expm": _power_series,
    "det": _det,
    "eigvalsh": _eigvalsh,
}
