"""Excel workbooks."""

import datetime
import io
import zipfile

import openpyxl
import pandas as pd
import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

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


def with_shared_text(written):
    """A workbook whose one text is stored apart from the sheet, as Excel does it."""
    content = edited(workbook(Sheet=[["text"], ["X"]]), b't="inlineStr"><is><t>X</t></is>', b't="s"><v>0</v>')
    part = f'<Override PartName="/xl/texts.xml" ContentType="{SHARED_STRINGS}"/>'
    out = io.BytesIO(edited(content, b"</Types>", f"{part}</Types>".encode()))
    with zipfile.ZipFile(out, "a") as archive:
        archive.writestr("xl/texts.xml", f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>{written}</t></si></sst>')
    return out.getvalue()


def test_a_text_is_unescaped_once(project):
    text_by_written = {
        "tile_x005F_x1024_y2048.tif": "tile_x1024_y2048.tif",
        "tile_x005F_x0010_y0020.tif": "tile_x0010_y0020.tif",
        "tile_x1024_y2048.tif": "tile_x1024_y2048.tif",
        "tile_x0000_y0000.tif": "tile_x0000_y0000.tif",
        "a_x000D_b_xD83D__xDE00_": "a\rb😀",
    }
    written = " ".join(text_by_written)
    for content in (with_shared_text(written), workbook(Sheet=[["text"], [written]])):
        assert rows_of(project, "a.xlsx", content) == [{"text": " ".join(text_by_written.values())}]


def test_a_row_with_a_formula_that_was_never_calculated_is_set_aside(project):
    content = workbook(Sheet=[["text", "n"], ["a", 1], [], ["b", "=1+1"], ['="c"', "=1+2"]])
    assert rows_of(project, "a.xlsx", content) == [{"n": "1", "text": "a"}]
    assert [(row["_line"], row["_reason"]) for row in project.show("--rejected")] == [
        (4, "the formula in B4 has no saved result (open the file in Excel and save it)"),
        (5, "the formula in A5 has no saved result (open the file in Excel and save it)"),
    ]
    assert rows_of(project, "a.xlsx", content, keep_fields=[]) == [{"text": "a"}, {"text": "b"}]
    with pytest.raises(UserError, match=r"a\.xlsx: the formula in A1 has no saved result"):
        rows_of(project, "a.xlsx", workbook(Sheet=[['="text"'], ['="a"']]))


def test_a_saved_result_is_read_unless_it_is_the_zero_that_stands_in_for_one(project):
    content = workbook(Sheet=[["text", "n"], ["a", '=""'], ["b", "=1-1"]])
    content = edited(content, b'><f>""</f>', b' t="str"><f>""</f>')
    content = edited(content, b"<f>1-1</f>", b"<f>1-1</f><v>0</v>")
    assert rows_of(project, "a.xlsx", content) == [{"n": "", "text": "a"}]
    saved_by_excel = edited(content, b'fullCalcOnLoad="1"', b"")
    assert rows_of(project, "a.xlsx", saved_by_excel) == [{"n": "", "text": "a"}, {"n": "0", "text": "b"}]


def test_a_cell_that_is_merged_downwards_is_in_each_of_its_rows(project, monkeypatch):
    monkeypatch.setattr("dj_assets.io.formats.xlsx_cells.CHUNK_BYTES", 40)
    rows = [{"g": g, "h": str(h), "text": f"Row {h}"} for h, g in enumerate("xxxyzz")]
    with pd.ExcelWriter(out := io.BytesIO(), engine="openpyxl") as writer:
        pd.DataFrame(rows).set_index(["g", "h"]).to_excel(writer, sheet_name="Sheet", startrow=2)
        sheet = writer.sheets["Sheet"]
        sheet["A1"] = "Export of May"
        sheet.merge_cells("A1:C2")
        sheet.append([None, 6, "Below"])
    assert rows_of(project, "a.xlsx", out.getvalue()) == [*rows, {"g": "", "h": "6", "text": "Below"}]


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
