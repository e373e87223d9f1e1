"""Excel workbooks."""

import datetime
import io
import zipfile

import openpyxl
import pytest

from dj_resources.errors import UserError
from dj_tests.assets.stages.test_formats import ROWS, rows_of


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def edited(content, old, new):
    """The workbook with a change to the XML of its files, as another program would have written it."""
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(out := io.BytesIO(), "w") as target:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return out.getvalue()


@pytest.mark.parametrize("name", ["a.xlsx", "download"])
def test_a_sheet_gives_the_rows_of_a_csv_file_with_their_row_numbers(project, name):
    table = [["Export of May"], [], [None, "id", " Text "], *([None, row["id"], row["text"]] for row in ROWS), []]
    assert rows_of(project, name, workbook(Sheet=table)) == ROWS
    assert [row["_line"] for row in project.show()] == list(range(4, 16))
    assert project.warnings() == []


def test_cells_are_read_as_text(project):
    header = ["text", "count", "share", "day", "time", "flag", "blank"]
    cells = [42, 7, 0.25, datetime.date(2024, 5, 1), datetime.datetime(2024, 5, 1, 8, 30), True, None, "stray"]
    content = workbook(Sheet=[header, cells, ["a_x000D_\nb"]])
    first, second = rows_of(project, "a.xlsx", edited(content, b'ref="A1:H3"', b'ref="A1"'))
    assert list(first.values()) == ["7", "0.25", "2024-05-01", "2024-05-01 08:30:00", "true", "", "stray", "42"]
    assert second["text"] == "a\r\nb"


def test_other_sheets_are_warned_of_until_the_recipe_chooses(project):
    content = workbook(About=[["Made in May"]], May=[["text"], ["a"]], Empty=[], June=[["n", "text"], [1, "b"]])
    assert rows_of(project, "a.xlsx", content) == [{"text": "a"}]
    assert project.warnings() == [
        'web: only one sheet of data/a.xlsx is read, and not "About", "June". Choose with source.sheets.'
    ]
    assert rows_of(project, "a.xlsx", content, sheets=["May", "June"]) == [{"text": "a"}, {"n": "1", "text": "b"}]
    assert ([row["_line"] for row in project.show()], project.warnings()) == ([2, 4], [])
    with pytest.raises(UserError, match=r'a.xlsx: no sheet is called "june". Did you mean "June"'):
        rows_of(project, "a.xlsx", content, sheets="june")


def test_a_number_in_a_cell_is_not_read_by_the_decimal_setting(project):
    content = workbook(Sheet=[["y", "price", "shop"], [1, 1.234, 7.0], [0, "1.234,5", 7]])
    table = {"label": "y", "numeric": "price", "categorical": "shop", "decimal": ","}
    project.write("data/a.xlsx", content)
    project.dataset({"path": "data", **table}, vocabulary={})
    project.build()
    rows = project.show("--stage", "ingest")
    assert [(row["dense"], row["sparse"]) for row in rows] == [([1.234], ["7"]), ([1234.5], ["7"])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(Sheet=[["text"], ["a"]])[:-40], "the workbook is cut short or damaged"),
        (edited(workbook(Sheet=[["text"], ["a"]]), b"</sheetData>", b""), "the workbook is cut short or damaged"),
        (workbook(Sheet=[["id", "body"], [1, "a"]]), 'no field "text". It has "id", "body"'),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "this is an old or password-protected Office file"),
    ],
    ids=["cut", "broken XML", "no text", "xls"],
)
def test_a_workbook_that_cannot_be_read_is_named(project, content, message):
    with pytest.raises(UserError, match=f"data/a.xlsx: {message}"):
        rows_of(project, "a.xlsx", content)
