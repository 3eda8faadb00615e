"""The adjoints of the built-in nodes. One that has none here is differentiated through its expansion.

A rule adds to the adjoints of the inputs that `adjoints` has, given those of the outputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sdfg.errors import Refused
from sdfg.ir import Container, Emitter, Formula, Tasklet
from sdfg.library_nodes.contract import Contract, emit_contraction
from sdfg.library_nodes.expansion import is_one_to_one
from sdfg.library_nodes.fft import FFT
from sdfg.library_nodes.linalg.nodes import Cholesky, Inverse, Solve
from sdfg.library_nodes.matmul import MatMul
from sdfg.library_nodes.matmul.product import SumOfProducts
from sdfg.library_nodes.operators import Axis, Roles, around, emit_product, over, weights
from sdfg.library_nodes.ordering.sort import Sort
from sdfg.library_nodes.python import Routine
from sdfg.library_nodes.reductions.reduce import Reduce
from sdfg.library_nodes.reductions.scan import Scan
from sdfg.library_nodes.reductions.softmax import Softmax
from sdfg.library_nodes.shapes import Place, element, placed, resolve_axes
from sdfg.library_nodes.sparse import SparseMatMul
from sdfg.symbolic import Expr, Load, as_expr, as_index, cast, dtypes, eq, index, op, transform, values, where
from sdfg.symbolic.derivatives import conjugate, converted, pulled, without_nan

Adjoints = Mapping[str, Container]


def _made(b: Emitter, shape: Any, dtype: Any, value: Callable[..., Any] | None = None) -> Container:
    """A new array, with `value(*subscripts)` in each element."""
    made = b.local("tmp", shape, dtype, zeroed=False)
    if value:
        with b.maps("i", made.shape) as at:
            b.assign(made.at(*at), value(*at))
    return made


def _add(b: Emitter, target: Container, shape: Any, value: Callable[..., Any]) -> None:
    """Add `value(*subscripts)`, over a shape, to an adjoint that broadcasts to that."""
    with b.maps("i", shape) as at:
        own, share = element(target, at), converted(value(*at), target.dtype)
        is_alone = target.shape == tuple(shape) and is_one_to_one(target.name, b.scope)
        b.assign(own, own + share if is_alone else share, None if is_alone else "sum")


def _turned(b: Emitter, x: Container) -> Container:
    """The conjugate transpose of each matrix."""
    shape = (*x.shape[:-2], x.shape[-1], x.shape[-2])
    return _made(b, shape, x.dtype, lambda *at: conjugate(x.at(*at[:-2], at[-1], at[-2])))


def _product(b: Emitter, *factors: Container) -> Container:
    left, right, *rest = factors
    node = MatMul(left.shape, right.shape)
    b.library(
        node, A=left, B=right, Y=(result := _made(b, node.shape_y, dtypes.promote(left.dtype, right.dtype)))
    )
    return _product(b, result, *rest) if rest else result


def _of_sums(
    node: SumOfProducts,
    b: Emitter,
    adjoints: Adjoints,
    operands: Mapping[str, Container],
    labels: Mapping[str, Sequence[Any]],
    emit: Callable[..., None],
) -> None:
    """The two products for a product whose operands have these labels."""
    extents = {
        x: n for name in "ABY" for x, n in zip(labels[name], operands[name].shape, strict=True) if n != 1
    }
    axes = {label: Axis(b.names.fresh("t"), extent) for label, extent in extents.items()}

    def at(name: str, container: Container) -> Load:
        load = container.at(
            *(0 if n == 1 else axes[x].symbol for x, n in zip(labels[name], container.shape, strict=True))
        )
        resolved = over(b.scope, [*axes.values()]).resolve(load)
        return resolved if weights(resolved, [*axes.values()]) is not None else load

    for own, other in (("A", "B"), ("B", "A")):
        if (adjoint := adjoints.get(own)) is None:
            continue
        factor, seed = operands[other], adjoints["Y"]
        if dtypes.kind(factor.dtype) == "c":
            factor = _made(b, factor.shape, factor.dtype, lambda *i, x=factor: conjugate(x.at(*i)))
        left, right, acc = at("Y", seed), at(other, factor), node.accumulator(seed.dtype, factor.dtype)
        acc = dtypes.promote(acc, seed.dtype)
        target, given = at(own, adjoint), left.symbols | right.symbols
        is_direct = is_one_to_one(adjoint.name, b.scope) and dtypes.kind(acc) == dtypes.kind(adjoint.dtype)
        listed = [x for x in axes.values() if x.name in target.symbols]
        if not (is_direct := is_direct and all(x.name in given for x in listed)):
            kept = [x for x in listed if x.name in given]
            target = _made(b, [x.extent for x in kept], acc).at(*(x.symbol for x in kept))
        roles = Roles.of([x for x in axes.values() if x.name in given], target, left, right)
        emit(
            b,
            roles,
            target,
            conjugate(node.alpha) if isinstance(node.alpha, Expr) else node.alpha.conjugate(),
            int(is_direct),
            acc,
        )
        if not is_direct:
            b.emit(
                around(listed, Tasklet(at(own, adjoint), converted(target, adjoint.dtype), "sum"), b.names)
            )
    if node.updates and node.beta != 1:
        with b.maps("i", adjoints["Y"].shape) as place:
            b.assign(adjoints["Y"].at(*place), adjoints["Y"].at(*place) * conjugate(as_expr(node.beta)))


@MatMul.derivative
def _matmul(node: MatMul, b: Emitter, adjoints: Adjoints, /, **operands: Container) -> None:
    if node.epilogue:
        raise Refused("has-epilogue", why="an epilogue is differentiated as a statement")
    views = dict(zip("ABY", node.matrices(b, **operands), strict=True))
    own = dict(zip("ABY", node.matrices(b, **(operands | dict(adjoints))), strict=True))
    labels = {name: node.indexing(**operands).of(name, len(x.shape)) for name, x in views.items()}

    def emit(b: Emitter, roles: Roles, target: Load, *rest: Any) -> None:
        (emit_product if roles.is_matrices(target, b.scope) else emit_contraction)(b, roles, target, *rest)

    _of_sums(node, b, {name: own[name] for name in adjoints}, views, labels, emit)


@Contract.derivative
def _contract(node: Contract, b: Emitter, adjoints: Adjoints, /, **operands: Container) -> None:
    _of_sums(node, b, adjoints, operands, node.labels(operands), emit_contraction)


@Reduce.derivative
def _reduce(node: Reduce, b: Emitter, adjoints: Adjoints, /, **operands: Container) -> None:
    """Equal extremes share the adjoint evenly."""
    if node.operation not in ("sum", "mean", "min", "max"):
        raise Refused("no-rule", why="the loop of a product handles zeros")
    (shape, axes), result = node.domain(operands), operands["Y"]
    keeps = len(result.shape) == len(shape)

    def of_row(array: Container, at: Place) -> Load:
        return array.at(*(0 if axis in axes else x for axis, x in enumerate(at) if keeps or axis not in axes))

    def is_extreme(at: Place) -> Any:
        term = cast(node.term(operands, at), result.dtype)
        return eq(term, of_row(result, at)) | op("isnan", term)

    if node.operation in ("min", "max"):
        ties = b.local("ties", result.shape, dtypes.INT64)
        with b.maps("i", shape) as at:
            b.assign(of_row(ties, at), is_extreme(at), "sum")

    def seed(at: Place) -> Any:
        whole = of_row(adjoints["Y"], at)
        if node.operation == "mean":
            return whole / cast(index.multiply(*(shape[axis] for axis in axes)), whole.dtype)
        return whole if node.operation == "sum" else whole / cast(of_row(ties, at), whole.dtype)

    for name in (x for x in node.inputs if x in adjoints):

        def share(*at: Any, name: str = name) -> Any:
            marked = Load("$own", (), operands[name].dtype)
            given = [marked if x == name else element(operands[x], at) for x in node.inputs]
            term, zero = node.formula(*given) if node.formula else marked, cast(0, marked.dtype)
            found = pulled(term, converted(seed(at), term.dtype), lambda x: x == marked)
            total = sum((where(values.all_of(*guards), x, zero) for _, x, guards in found), zero)
            total = transform(total, lambda x: element(operands[name], at) if x == marked else x)
            return total if node.operation in ("sum", "mean") else where(is_extreme(at), total, zero)

        _add(b, adjoints[name], shape, share)


@Scan.derivative
def _scan(node: Scan, b: Emitter, adjoints: Adjoints, X: Container, Y: Container) -> None:
    if node.operation != "sum":
        raise Refused("no-rule", why="its loop is differentiated")
    (axis,) = resolve_axes([node.axis], len(X.shape))

    def mirrored(*at: Any) -> Place:
        return placed(at, axis, X.shape[axis] - 1 - at[axis])

    sums = _made(b, Y.shape, Y.dtype)
    b.library(node, X=b.view("backwards", adjoints["Y"], Y.shape, subscripts=mirrored), Y=sums)
    _add(b, adjoints["X"], X.shape, lambda *at: sums.at(*mirrored(*at)))


@Softmax.derivative
def _softmax(node: Softmax, b: Emitter, adjoints: Adjoints, X: Container, Y: Container) -> None:
    (axis,), seed = resolve_axes([node.axis], len(X.shape)), adjoints["Y"]
    mean = _made(b, placed(X.shape, axis, 1), Y.dtype)
    b.library(Reduce("sum", (axis,), Formula.of(lambda y, s: y * s, Y.dtype, Y.dtype)), y=Y, s=seed, Y=mean)
    _add(b, adjoints["X"], X.shape, lambda *at: Y.at(*at) * (seed.at(*at) - element(mean, at)))


@Sort.derivative
def _sort(node: Sort, b: Emitter, adjoints: Adjoints, X: Container, Y: Container) -> None:
    if node.part:
        raise Refused("no-rule", why="its loops sort the whole")
    (axis,), order = resolve_axes([node.axis], len(X.shape)), _made(b, X.shape, dtypes.INT64)
    b.library(Sort(axis, True), X=X, Y=order)
    with b.maps("i", X.shape) as at:
        b.assign(adjoints["X"].at(*placed(at, axis, as_index(order.at(*at)))), adjoints["Y"].at(*at), "sum")


def _add_all(b: Emitter, target: Container, share: Container, sign: int = 1) -> None:
    _add(b, target, share.shape, lambda *at: sign * share.at(*at))


@Solve.derivative
def _solve(node: Solve, b: Emitter, adjoints: Adjoints, A: Container, B: Container, Y: Container) -> None:
    b.library(node, A=_turned(b, A), B=adjoints["Y"], Y=(share := _made(b, Y.shape, Y.dtype)))
    if "B" in adjoints:
        _add_all(b, adjoints["B"], share)
    if "A" in adjoints:
        _add_all(b, adjoints["A"], _product(b, share, _turned(b, Y)), -1)


@Inverse.derivative
def _inverse(node: Inverse, b: Emitter, adjoints: Adjoints, X: Container, Y: Container) -> None:
    turned = _turned(b, Y)
    _add_all(b, adjoints["X"], _product(b, turned, adjoints["Y"], turned), -1)


def _add_triangle(b: Emitter, target: Container, share: Container, upper: bool) -> None:
    """The adjoint of the one triangle that stands for a Hermitian matrix."""

    def value(*at: Any) -> Any:
        *lead, i, j = at
        both = share.at(*at) + conjugate(share.at(*lead, j, i))
        return where(
            eq(i, j), both / 2, where(op("less" if upper else "greater", i, j), both, 0 * cast(1, both.dtype))
        )

    _add(b, target, share.shape, value)


@Cholesky.derivative
def _cholesky(node: Cholesky, b: Emitter, adjoints: Adjoints, X: Container, Y: Container) -> None:
    lower, seed = (_turned(b, x) if node.upper else x for x in (Y, adjoints["Y"]))
    seed = _made(
        b, Y.shape, Y.dtype, lambda *at: where(op("less", at[-2], at[-1]), cast(0, Y.dtype), seed.at(*at))
    )
    inner = _product(b, _turned(b, lower), seed)

    def halved(*at: Any) -> Any:
        return inner.at(*at) * cast(
            where(eq(*at[-2:]), 0.5, cast(op("greater", *at[-2:]), "float64")), Y.dtype
        )

    b.library(Inverse(), X=lower, Y=(inverse := _made(b, Y.shape, Y.dtype)))
    _add_triangle(
        b,
        adjoints["X"],
        _product(b, _turned(b, inverse), _made(b, Y.shape, Y.dtype, halved), inverse),
        node.upper,
    )


@FFT.derivative
def _fft(node: FFT, b: Emitter, adjoints: Adjoints, X: Container, Y: Container) -> None:
    """The adjoint is the opposite transform. Half a spectrum stands twice for most of its frequencies."""
    signal, seed = node.sides({"X": X, "Y": Y})[0], adjoints["Y"]
    last = resolve_axes(node.axes, len(X.shape))[-1]
    norm: Any = {"backward": "forward", "forward": "backward"}.get(node.norm, node.norm)

    def copies(at: Place, dtype: Any) -> Any:
        return cast(where(eq(2 * at[last] % signal.shape[last], 0), 1, 2), dtype) if node.real else 1

    if node.real and not node.inverse:
        seed = _made(b, Y.shape, Y.dtype, lambda *at: adjoints["Y"].at(*at) / copies(at, Y.dtype))
    kind = dtypes.promote(X.dtype, dtypes.FLOAT32 if node.real and not node.inverse else "complex64")
    b.library(node.edit(inverse=not node.inverse, norm=norm), X=seed, Y=(share := _made(b, X.shape, kind)))
    _add(b, adjoints["X"], X.shape, lambda *at: share.at(*at) * (copies(at, kind) if node.inverse else 1))


@SparseMatMul.derivative
def _sparse(node: SparseMatMul, b: Emitter, adjoints: Adjoints, /, **operands: Container) -> None:
    if "data" in adjoints:
        raise Refused("no-rule", why="its loops visit each entry")
    data, dense = operands["data"], operands["X"]
    turned: Any = {"csr": "csc", "csc": "csr"}.get(node.format, node.format)
    entries = (
        _made(b, data.shape, data.dtype, lambda e: conjugate(data.at(e)))
        if dtypes.kind(data.dtype) == "c"
        else data
    )
    share = _made(b, dense.shape, operands["Y"].dtype)
    b.library(
        SparseMatMul(turned),
        data=entries,
        rows=operands["columns"],
        columns=operands["rows"],
        X=adjoints["Y"],
        Y=share,
    )
    _add_all(b, adjoints["X"], share)


def _routine(
    b: Emitter, name: str, given: Sequence[Container], *shapes: Any, **options: Any
) -> list[Container]:
    results = [_made(b, shape, dtype) for shape, dtype in shapes]
    node = Routine(name, len(given), len(results), tuple(options.items()))
    b.library(node, **dict(zip(node.connectors, (*given, *results), strict=True)))
    return results


# For some functions of scipy.special: the derivative, from the argument, the result and other such functions.
_SPECIAL: dict[str, Callable[..., Any]] = {
    "erfc": lambda x, y, f: -2 / math.sqrt(math.pi) * op("exp", -x * x),
    "erfinv": lambda x, y, f: math.sqrt(math.pi) / 2 * op("exp", y * y),
    "ndtr": lambda x, y, f: op("exp", -x * x / 2) / math.sqrt(2 * math.pi),
    "logit": lambda x, y, f: 1 / (x * (1 - x)),
    "gammaln": lambda x, y, psi: psi,
    "gamma": lambda x, y, psi: y * psi,
    "i0": lambda x, y, i1: i1,
    **dict.fromkeys(("j0", "y0", "k0"), lambda x, y, first: -first),
}


@Routine.derivative
def _of_routine(node: Routine, b: Emitter, adjoints: Adjoints, /, **operands: Container) -> None:
    (module, name), x, options = node.function.rsplit(".", 1), operands["X0"], dict(node.options)
    own, seed = operands[node.outputs[-1]], adjoints[node.outputs[-1]]
    if node.operands > 1 or dtypes.kind(x.dtype) != "f":
        raise Refused("no-rule", why="only functions of one real array have rules")
    if module == "scipy.special" and name in _SPECIAL:
        other = "psi" if "gamma" in name else f"{name[0]}1" if name.endswith("0") else None
        (known,) = _routine(b, f"{module}.{other}", [x], (x.shape, x.dtype)) if other else [x]
        _add(
            b,
            adjoints["X0"],
            x.shape,
            lambda *at: seed.at(*at) * _SPECIAL[name](x.at(*at), own.at(*at), known.at(*at)),
        )
    elif name in ("det", "slogdet"):
        b.library(Inverse(), X=x, Y=(inverse := _made(b, x.shape, x.dtype)))
        _add(
            b,
            adjoints["X0"],
            x.shape,
            lambda *at: (
                seed.at(*at[:-2])
                * (own.at(*at[:-2]) if name == "det" else 1)
                * inverse.at(*at[:-2], at[-1], at[-2])
            ),
        )
    elif module == "numpy.linalg" and name in ("eigh", "eigvalsh"):
        values_, vectors = (
            (operands["Y0"], own)
            if name == "eigh"
            else _routine(b, f"{module}.eigh", [x], (own.shape, x.dtype), (x.shape, x.dtype), **options)
        )
        mixed = _product(b, _turned(b, vectors), seed) if name == "eigh" else None

        def inner(*at: Any) -> Any:
            *lead, i, j = at
            zero = cast(0, x.dtype)
            across = (
                zero
                if mixed is None
                else without_nan(mixed.at(*at) / (values_.at(*lead, j) - values_.at(*lead, i)), mixed.at(*at))
            )
            return where(eq(i, j), adjoints["Y0"].at(*lead, i), across)

        share = _product(b, vectors, _made(b, x.shape, x.dtype, inner), _turned(b, vectors))
        _add_triangle(b, adjoints["X0"], share, options.get("UPLO") == "U")
    elif name == "svdvals" or (name == "svd" and node.results == 1):
        shapes = (*x.shape[:-1], own.shape[-1]), own.shape, (*own.shape, x.shape[-1])
        left, _, right = _routine(
            b, "numpy.linalg.svd", [x], *((shape, x.dtype) for shape in shapes), full_matrices=False
        )
        scaled = _made(b, left.shape, x.dtype, lambda *at: left.at(*at) * seed.at(*at[:-2], at[-1]))
        _add_all(b, adjoints["X0"], _product(b, scaled, right))
    elif (module, name, node.results) == ("numpy.linalg", "qr", 2) and own.shape[-1] == own.shape[-2]:
        basis, basis_seed = operands["Y0"], adjoints["Y0"]
        first, second = _product(b, own, _turned(b, seed)), _product(b, _turned(b, basis_seed), basis)

        def mirrored(*at: Any) -> Any:
            lower = (*at[:-2], index.maximum(*at[-2:]), index.minimum(*at[-2:]))
            return first.at(*lower) - second.at(*lower)

        spanned = _product(b, basis, _made(b, own.shape, x.dtype, mirrored))
        b.library(Inverse(), X=_turned(b, own), Y=(inverse := _made(b, own.shape, x.dtype)))
        _add_all(
            b,
            adjoints["X0"],
            _product(
                b, _made(b, x.shape, x.dtype, lambda *at: basis_seed.at(*at) + spanned.at(*at)), inverse
            ),
        )
    else:
        raise Refused("no-rule", why=f"{node.function} has no rule")
