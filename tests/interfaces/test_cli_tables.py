"""The command writes a table for a paper."""

import zipfile

from helpers import STUDENTS

from logit_sql.interfaces.cli import main

FIT = ["fit", STUDENTS, "result ~ hours + gender", "--event", "Passed"]


def test_a_publication_table_is_written_as_word_and_latex(tmp_path, capsys):
    style = ["--table", "publication_table", "--labels", "hours=Study time", "--caption", "Passing", "--digits", "3"]
    for name in ("table.docx", "table.tex"):
        assert main([*FIT, *style, "--output", str(tmp_path / name)]) == 0
        assert "odds_ratio" in capsys.readouterr().out
    word = zipfile.ZipFile(tmp_path / "table.docx").read("word/document.xml").decode()
    for text in (word, (tmp_path / "table.tex").read_text("utf-8")):
        assert "Study time" in text and "Passing" in text


def test_a_style_that_would_be_ignored_is_refused(tmp_path, capsys):
    for flags in (["--output", str(tmp_path / "table.tex")], ["--table", "publication_table", "--digits", "3"]):
        assert main([*FIT, *flags]) == 1 and "--output needs" in capsys.readouterr().err
