"""A printed table as a Word document: three rules, a header that repeats on each page, and notes below."""

import io
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from logit_sql.errors import LogitError
from logit_sql.report.layout import Cell, Line, PrintedTable, plain

_SIZE, _LEAST_SIZE = 10, 6  # points
_CHARACTER = 0.54  # a character's width as a share of its size, with room for a wider font than the one named
_MARGIN = 2  # points at each side of a cell
_MOST_COLUMNS = 63  # Word's own limit


def _write(paragraph: Any, text: str, bold: bool = False, raised: bool = False) -> None:
    if text:
        run = paragraph.add_run(plain(text))
        if bold or raised:
            run.bold, run.font.superscript = bold, raised


def _rules(cell: Any, *sides: str) -> None:
    borders = OxmlElement("w:tcBorders")
    for side in sides:
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6", qn("w:color"): "000000"}))
    cell._tc.get_or_add_tcPr().append(borders)


def _add_row(grid: Any, line: Line, spans: list[int], header: bool = False) -> list[Any]:
    row = grid.add_row()
    for name in ["w:cantSplit", *["w:tblHeader"] * header]:
        row._tr.get_or_add_trPr().append(OxmlElement(name))
    free = list(row.cells)
    cells: list[Any] = []
    for content, span in zip(line.cells, spans):
        cell, *covered = (free.pop(0) for _ in range(span))
        if covered:  # python-docx's own merge searches the whole table each time
            cell.width, cell._tc.grid_span = sum(own.width for own in (cell, *covered)), span
            for own in covered:
                row._tr.remove(own._tc)
        (paragraph,), bold = cell.paragraphs, header or line.kind == "section"
        _write(paragraph, content.text, bold)
        _write(paragraph, content.marks, raised=True)
        if cells:
            paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER if span > 1 else WD_ALIGN_PARAGRAPH.RIGHT
        elif line.kind == "level":
            paragraph.paragraph_format.left_indent = Pt(10)
        elif line.kind in ("section", "heading"):
            paragraph.paragraph_format.keep_with_next = True
        cells.append(cell)
    return cells


def _fit_to_page(document: Any, characters: list[int]) -> list[Pt]:
    """Each column's width. A wide table turns the page, and then takes smaller type."""
    page, style = document.sections[0], document.styles["Normal"]
    page.left_margin = page.right_margin = Inches(0.7)

    def largest_size() -> float:
        room = Pt(0) + page.page_width - page.left_margin - page.right_margin
        return float((room / Pt(1) - 2 * _MARGIN * len(characters)) / (_CHARACTER * sum(characters)))

    if largest_size() < _SIZE - 2:
        page.orientation, page.page_width, page.page_height = WD_ORIENT.LANDSCAPE, page.page_height, page.page_width
    size = max(min(_SIZE, int(2 * largest_size()) / 2), _LEAST_SIZE)
    style.font.name, style.font.size = "Times New Roman", Pt(size)
    spacing = style.paragraph_format
    spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(1.5), Pt(1.5), 1
    return [Pt(min(largest_size(), 1.2 * size) * _CHARACTER * count + 2 * _MARGIN) for count in characters]


def as_word(table: PrintedTable) -> bytes:
    n_columns = len(table.header)
    if n_columns > _MOST_COLUMNS:
        raise LogitError(f"The table has {n_columns} columns, and Word allows {_MOST_COLUMNS}. Use fewer models.")
    document, single = docx.Document(), [1] * n_columns
    document.core_properties.author = document.core_properties.comments = ""
    widths = _fit_to_page(document, [width + 1 for width in table.widths()])
    if table.caption:
        _write(document.add_paragraph(), table.caption, bold=True)
    grid = document.add_table(0, n_columns)
    grid.autofit = False
    margins = OxmlElement("w:tblCellMar")
    for side in ("w:left", "w:right"):
        margins.append(OxmlElement(side, {qn("w:w"): str(Pt(_MARGIN).twips), qn("w:type"): "dxa"}))
    grid._tbl.tblPr.find(qn("w:tblLayout")).addnext(margins)
    for column, width in zip(grid.columns, widths):
        column.width = width
    if spanners := table.spanners():
        names = Line("term", [Cell(name) for name, _ in spanners])
        for cell, (name, _) in zip(_add_row(grid, names, [span for _, span in spanners], True), spanners):
            _rules(cell, "top", *["bottom"] * bool(name))
    header = [Cell(cell.text.replace("% CI)", "%\N{NO-BREAK SPACE}CI)"), cell.marks) for cell in table.header]
    for cell in _add_row(grid, Line("term", header), single, True):
        _rules(cell, *["top"] * (not spanners), "bottom")
    cells = []
    for line in table.lines:
        cells = _add_row(grid, line, [n_columns] if line.kind == "section" else single)
    for cell in cells:
        _rules(cell, "bottom")
    for note in table.notes:
        paragraph = document.add_paragraph()
        _write(paragraph, note.marks, raised=True)
        _write(paragraph, " " * bool(note.marks) + note.text)
    written = io.BytesIO()
    document.save(written)
    return written.getvalue()
