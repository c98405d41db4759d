"""Sections of sentences as plain text, and how many sentences fit on a page."""

from itertools import accumulate

from logit_sql.report.summary import wrapped

PAGE = 50  # lines
_FOR_THE_REST = 4  # the lines that say what was left out
_FEWEST_SENTENCES = 3
Section = tuple[str, list[str]]


def _lines(item: str) -> list[str]:
    return wrapped(f"- {item}", "  ")


def as_text(sections: list[Section]) -> str:
    return "\n\n".join(
        "\n".join([heading, *(line for item in items for line in _lines(item))]) for heading, items in sections
    )


def n_fitting(sentences: list[str], room: float) -> int:
    """How many of the first sentences fit in so many lines."""
    ends = list(accumulate(len(_lines(sentence)) for sentence in sentences))
    if not ends or ends[-1] <= room:
        return len(ends)
    return max(sum(end <= room - _FOR_THE_REST for end in ends), min(_FEWEST_SENTENCES, len(ends)))
