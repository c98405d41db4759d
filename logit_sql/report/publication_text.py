"""A printed table as Markdown, HTML and LaTeX."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate

from logit_sql.errors import printable
from logit_sql.report.html import render
from logit_sql.report.layout import Cell, Line, PrintedTable, plain

_ROWS_ON_A_PAGE, _ROWS_ON_A_TURNED_PAGE = 42, 28
_CHARACTERS_ACROSS = {"small": 76, "footnotesize": 84, "scriptsize": 94}  # in an article's line, gaps included
_MOST_UPRIGHT = 112  # past which a float would shrink too far to read
_MOST_TURNED = 150  # in scriptsize, along a turned page
_SYMBOLS = {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "\N{MULTIPLICATION SIGN}": "times"}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa mu nu xi pi rho sigma tau upsilon phi chi psi omega"
_SYMBOLS |= {unicodedata.lookup(f"GREEK SMALL LETTER {name}"): name for name in _GREEK.split()}
_SYMBOLS |= {"λ": "lambda", "Δ": "Delta", "Σ": "Sigma", "Ω": "Omega"}
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # or they are read as part of the \\ before them
    | {character: f"\\ensuremath{{\\{name}}}" for character, name in _SYMBOLS.items()}
    | {character: f"\\textsubscript{{{digit}}}" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {character: f"\\textsuperscript{{{digit}}}" for digit, character in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
    | {"\N{MINUS SIGN}": r"\ensuremath{-}", "\N{EM DASH}": r"\textemdash{}", "\N{NO-BREAK SPACE}": "~"}
)


def as_html(table: PrintedTable) -> str:
    return printable(render("publication.html", grid=table), keep="\n")


def _markdown(text: str) -> str:
    safe = plain(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]|~$^])", r"\\\1", safe)


def as_markdown(table: PrintedTable) -> str:
    """Markdown has one header row, so a model's name goes before each of its columns."""

    def raised(marks: str) -> str:
        return f"<sup>{marks}</sup>" if marks else ""

    def row(line: Line) -> str:
        first, *others = (_markdown(cell.text) + raised(cell.marks) for cell in line.cells)
        first = {"section": f"**{first.strip()}**", "level": f"&emsp;{first}"}.get(line.kind, first)
        return "| " + " | ".join([first, *others, *[""] * (len(table.header) - len(line.cells))]) + " |"

    def paragraph(note: Cell) -> str:
        text = f"{raised(note.marks)} {_markdown(note.text)}".strip()
        return re.sub(r"^(\d*)([#+.)=-])", r"\1\\\2", text)  # or it would start a heading or a list

    header = [Cell(f"{name}: " * bool(name) + cell.text, cell.marks) for name, cell in zip(table.above, table.header)]
    rows = [row(Line("term", header)), "|:---|" + "---:|" * (len(header) - 1), *map(row, table.lines)]
    caption = [f"**{_markdown(table.caption).strip()}**"] if table.caption else []
    return "\n\n".join([*caption, "\n".join(rows), *map(paragraph, table.notes)]) + "\n"


def _latex(text: str) -> str:
    return re.sub(r"([-',])(?=\1)", r"\1{}", plain(text).translate(_LATEX))  # pairs would join as ligatures


def _raised(marks: str) -> str:
    return f"\\textsuperscript{{{marks}}}" if marks else ""


def _latex_row(line: Line, n_columns: int) -> str:
    cells = [_latex(cell.text) + _raised(cell.marks) for cell in line.cells]
    if line.kind == "section":
        return f"\\addlinespace\\multicolumn{{{n_columns}}}{{@{{}}l}}{{\\textbf{{{cells[0]}}}}} \\\\*"
    return "\\quad " * (line.kind == "level") + " & ".join(cells) + " \\\\" + "*" * (line.kind == "heading")


def _latex_head(table: PrintedTable) -> Iterator[str]:
    yield r"\toprule"
    if spanners := table.spanners():
        yield " & ".join(f"\\multicolumn{{{span}}}{{c}}{{{_latex(name)}}}" for name, span in spanners) + r" \\"
        ends = accumulate(span for _, span in spanners)
        yield "".join(f"\\cmidrule(l){{{end - n + 1}-{end}}}" for (name, n), end in zip(spanners, ends) if name)
    names = [_latex(cell.text).replace(" OR (", r" OR\\(") for cell in table.header]
    yield " & ".join(rf"\shortstack[r]{{{name}}}" if r"\\" in name else name for name in names) + r" \\"
    yield r"\midrule"


def _columns(table: PrintedTable) -> str:
    names = rf">{{\raggedright\hangindent=2em\arraybackslash}}p{{{table.widths()[0] / 2:g}em}}"
    return "{@{}" + names + "r" * (len(table.header) - 1) + "@{}}"


def _body(table: PrintedTable) -> list[str]:
    return [*(_latex_row(line, len(table.header)) for line in table.lines), r"\bottomrule"]


def _longtables(table: PrintedTable, title: str, size: str) -> Iterator[str]:
    """A longtable cannot shrink, so models that do not fit beside the others continue in a further one."""
    yield rf"{{\{size}\setlength{{\tabcolsep}}{{3pt}}\setlength{{\LTpost}}{{4pt}}"
    for i, panel in enumerate(table.panels(_MOST_TURNED)):
        yield from [r"\newpage\addtocounter{table}{-1}"] * bool(i)
        yield r"\begin{longtable}" + _columns(panel)
        if title:
            yield rf"\caption[]{{{title} (continued)}} \\" if i else rf"\caption{{{title}}} \\"
        head = list(_latex_head(panel))
        yield from [*head, r"\endfirsthead", *head, r"\endhead", *_body(panel), r"\end{longtable}"]
    yield "}"


def as_latex(table: PrintedTable) -> str:
    """A float that shrinks to the line's width if it must, or a longtable if it is longer than a page."""
    across = table.across()
    title = _latex(re.sub(r"^Table \d+[.:] ", "", table.caption))  # LaTeX numbers it
    notes = [f"\\noindent {_raised(note.marks)}{_latex(note.text)}\\par" for note in table.notes]
    notes = [r"{\scriptsize\raggedright", *notes, "}"]
    if len(table.lines) > _ROWS_ON_A_PAGE:
        size = next((name for name, most in _CHARACTERS_ACROSS.items() if across <= most), None)
        lines = [*_longtables(table, title, size or "scriptsize"), *notes]
        package, around = ("longtable", "") if size else ("longtable,lscape", "landscape")
    else:
        lines = [*[rf"\caption{{{title}}}"] * bool(title), r"\smallskip\small\setlength{\tabcolsep}{4pt}"]
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [r"\begin{tabular}" + _columns(table), *_latex_head(table), *_body(table)]
        lines += [r"\end{tabular}}\par\smallskip", *notes]
        turned = across > _MOST_UPRIGHT and len(table.lines) + len(table.notes) <= _ROWS_ON_A_TURNED_PAGE
        package, around = ("rotating", "sidewaystable") if turned else ("graphicx", "table")
    lines = [rf"\begin{{{around}}}", *lines, rf"\end{{{around}}}"] if around else lines
    return "\n".join([rf"% Needs \usepackage{{array,booktabs,{package}}}", *lines]) + "\n"
