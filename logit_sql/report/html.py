"""The templates. Everything placed in them is escaped."""

from functools import cache
from typing import Any, NamedTuple


class Grid(NamedTuple):
    """A table of text whose first row is the header, and whose first `n_left` columns are names."""

    cells: list[list[str]]
    n_left: int = 1


@cache
def _environment() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("logit_sql.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)
