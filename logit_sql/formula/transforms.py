"""The arguments of splines, polynomials, scaling and bins."""

from typing import NamedTuple

from logit_sql import limits
from logit_sql.formula.terms import Transform
from logit_sql.formula.tokens import Cursor


class _Signature(NamedTuple):
    usage: str
    size_keywords: tuple[str, ...] = ()
    size_noun: str = ""
    sizes: range = range(0)
    point_keywords: tuple[str, ...] = ()  # the first is also what messages call them


TRANSFORMS = {
    "ns": _Signature(
        "ns(x, 4) or ns(x, knots=[38, 50])", ("df",), "degrees of freedom", range(1, limits.SPLINE_DF + 1), ("knots",)
    ),
    "poly": _Signature("poly(x, 3)", ("degree",), "degree", range(1, limits.POLYNOMIAL_DEGREE + 1)),
    "scale": _Signature("scale(x)"),
    "cut": _Signature(
        "cut(x, [20, 25]), or qcut(x, 4) for bins of equal counts",
        sizes=range(2, limits.BINS + 1),
        point_keywords=("cuts", "breaks", "bins"),
    ),
    "qcut": _Signature(
        "qcut(x, 4), or cut(x, [20, 25]) for cuts of your own",
        ("bins", "q"),
        "number of bins",
        range(2, limits.BINS + 1),
    ),
}
BINNING = ("cut", "qcut")


def transform_arguments(cursor: Cursor, name: str) -> Transform:
    """Read what follows the first argument, up to the closing parenthesis."""
    signature = TRANSFORMS[name]
    hint = f"Write {signature.usage}."
    transform = Transform(name)
    if signature.sizes:
        if not cursor.take(","):
            cursor.expected(f"a second argument of {name}()", hint)
        if _gives_points(cursor, name, hint):
            transform = Transform(name, points=_points(cursor, signature, hint))
        else:
            transform = Transform(name, _size(cursor, name, hint))
    cursor.close(hint)
    return transform


def _gives_points(cursor: Cursor, name: str, hint: str) -> bool:
    signature, keyword = TRANSFORMS[name], cursor.next
    if keyword.kind != "name" or cursor.ahead(1).text != "=":
        return bool(signature.point_keywords) and (cursor.at_list() or not signature.size_keywords)
    if keyword.text not in (*signature.size_keywords, *signature.point_keywords):
        cursor.fail(f"{name}() has no argument {keyword.text[:40]!r}. {hint}")
    cursor.at += 2
    return keyword.text in signature.point_keywords


def _size(cursor: Cursor, name: str, hint: str) -> int:
    signature, token = TRANSFORMS[name], cursor.next
    size = cursor.number(hint)
    if not size.is_integer() or int(size) not in signature.sizes:
        bounds = f"from {signature.sizes[0]} to {signature.sizes[-1]:,}"
        cursor.fail(f"The {signature.size_noun} of {name}() must be a whole number {bounds}, not {size:g}.", token)
    return int(size)


def _points(cursor: Cursor, signature: _Signature, hint: str) -> tuple[float, ...]:
    noun = signature.point_keywords[0]
    points: list[float] = []

    def point() -> None:
        token = cursor.ahead(cursor.next.text in ("-", "+"))
        if token.text.lower() in ("inf", "np.inf"):
            cursor.fail(f"Give only the inner {noun}: both ends are open already.", token)
        value = cursor.number(hint) + 0.0  # minus zero is zero
        if points and value <= points[-1]:
            fault = "is repeated. Give it once" if value == points[-1] else f"follows {points[-1]:.15g}. Sort them"
            cursor.fail(f"The {noun} must rise, but {value:.15g} {fault}.", token)
        points.append(value)
        if len(points) >= signature.sizes[-1]:
            cursor.fail(f"There may be {signature.sizes[-1] - 1:,} {noun}. Give fewer.", token)

    if noun == "knots" and not cursor.at_list():
        point()  # R's knots=40
    else:
        cursor.listed(point, hint)
    return tuple(points)
