"""Each workbook format, written as true bytes of that format by an independent library."""

import datetime as dt
import io
import zipfile

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt
from odf import opendocument, style, table, text

from blastwise.diagnostics import get_codes
from blastwise.io import read_records, stages
from tests.assertions import raises_code
from tests.io.helpers import save_workbook

HEADER = ["Blast", "Date", "Time", "Charge (kg)", "Distance (m)", "PPV (mm/s)"]
ROWS = [
    ["B1", dt.date(2026, 3, 2), dt.time(13, 5), 50, 300, 2.5],
    ["B2", dt.date(2026, 3, 9), dt.time(9, 30), 80, 450, 1.25],
]
NUMBER_FORMATS = {dt.date: "yyyy-mm-dd", dt.time: "hh:mm"}


def test_merged_headers_and_cells_are_expanded(tmp_path):
    rows = [
        ["Synthetic log"],
        ["Date", "Charge (kg)", "PPV (mm/s)", None, None, "Frequency (Hz)"],
        [None, None, "Tran", "Vert", "Long", "Tran", "Vert", "Long"],
        [dt.datetime(2024, 3, 1, 14, 5), 50, 1, 2, 3, 10, 20, 30],
        [None, None, "No trigger"],
    ]
    merge = ["A1:H1", "A2:A3", "B2:B3", "C2:E2", "F2:H2", "A4:A5", "B4:B5", "C5:E5"]
    records = read_records(
        save_workbook(tmp_path / "a.xlsx", {"Log": rows}, merged_ranges=merge), trigger=0.5
    )
    assert records.table["charge"].tolist() == [50, 50]
    assert records.table["ppv"].tolist() == [3, 0.5]
    assert records.table.loc[4, "frequency_vertical"] == 20
    assert records.table.loc[5, "date"] == pd.Timestamp("2024-03-01 14:05")
    assert records.unit("ppv") == "mm/s"


def test_workbook_size_is_checked_before_loading(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["ALL1000000"] = "PPV", 1
    book.save(tmp_path / "far.xlsx")
    with raises_code("table-too-large") as raised:
        read_records(tmp_path / "far.xlsx")
    raised.match("1,000,000,000 cells")
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2_000_000)
    monkeypatch.setattr(stages, "MAX_BYTES", 1_000_000)
    with raises_code("file-too-large") as raised:
        read_records(tmp_path / "packed.xlsx")
    raised.match("2 MB")


def test_repeated_ods_cells_count_towards_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr(
            "content.xml",
            '<table:table><table:table-row table:number-rows-repeated="1000000">'
            '<table:table-cell table:number-columns-repeated="50" office:value-type="float"/>',
        )
    with raises_code("table-too-large") as raised:
        read_records(tmp_path / "a.ods")
    raised.match("50,000,000 cells")


def write_xlsx(path, sheets, merges, hidden):
    with xlsxwriter.Workbook(path) as book:
        if path.suffix == ".xlsm":
            book.add_vba_project(io.BytesIO(b"synthetic"), is_stream=True)
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for cell_range in merges.get(name, ()):
                sheet.merge_range(*cell_range, "")
            for row_index, row in enumerate(rows):
                for column_index, value in enumerate(row):
                    number_format = {"num_format": NUMBER_FORMATS.get(type(value), "General")}
                    sheet.write(row_index, column_index, value, book.add_format(number_format))
            if name in hidden:
                sheet.hide()


def write_xls(path, sheets, merges, hidden):
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name, cell_overwrite_ok=True)
        sheet.visibility = int(name in hidden)
        for top, left, bottom, right in merges.get(name, ()):
            sheet.merge(top, bottom, left, right)
        for row_index, row in enumerate(rows):
            for column_index, value in enumerate(row):
                number_format = NUMBER_FORMATS.get(type(value), "General")
                sheet.write(row_index, column_index, value, xlwt.easyxf("", number_format))
    book.save(path)


def build_ods_cell(value):
    if value is None:
        return table.CoveredTableCell()
    if isinstance(value, dt.date):
        cell = table.TableCell(valuetype="date", datevalue=value.isoformat())
    elif isinstance(value, dt.time):
        cell = table.TableCell(valuetype="time", timevalue=value.strftime("PT%HH%MM%SS"))
    elif isinstance(value, str):
        cell = table.TableCell(valuetype="string")
    else:
        cell = table.TableCell(valuetype="float", value=value)
    cell.addElement(text.P(text=str(value)))
    return cell


def write_ods(path, sheets, merges, hidden):
    book = opendocument.OpenDocumentSpreadsheet()
    hidden_style = style.Style(name="hidden", family="table")
    hidden_style.addElement(style.TableProperties(display="false"))
    book.automaticstyles.addElement(hidden_style)
    for name, rows in sheets.items():
        sheet = table.Table(name=name)
        if name in hidden:
            sheet.setAttribute("stylename", hidden_style)
        cells = [[build_ods_cell(value) for value in row] for row in rows]
        for top, left, bottom, right in merges.get(name, ()):
            cells[top][left].setAttribute("numberrowsspanned", bottom - top + 1)
            cells[top][left].setAttribute("numbercolumnsspanned", right - left + 1)
        for row_cells in cells:
            row = table.TableRow()
            for cell in row_cells:
                row.addElement(cell)
            sheet.addElement(row)
        # LibreOffice pads a formatted sheet to its full size with repeated empty cells.
        padding = table.TableRow(numberrowsrepeated=1_048_000)
        padding.addElement(table.TableCell(numbercolumnsrepeated=16_384))
        sheet.addElement(padding)
        book.spreadsheet.addElement(sheet)
    book.save(str(path))


WRITERS = {"xlsx": write_xlsx, "xlsm": write_xlsx, "xls": write_xls, "ods": write_ods}


def detect_format(path):
    """Return the format that a file's content declares, whatever its suffix."""
    if path.read_bytes().startswith(b"\xd0\xcf\x11\xe0"):
        return "xls"
    with zipfile.ZipFile(path) as archive:
        if "mimetype" in archive.namelist():
            assert archive.read("mimetype") == b"application/vnd.oasis.opendocument.spreadsheet"
            return "ods"
        return "xlsm" if b"macroEnabled" in archive.read("[Content_Types].xml") else "xlsx"


@pytest.fixture(params=WRITERS)
def write_workbook(request, tmp_path):
    def save_file(sheets, merges=None, hidden=()):
        path = tmp_path / f"log.{request.param}"
        WRITERS[request.param](path, sheets, merges or {}, hidden)
        assert detect_format(path) == request.param
        return path

    return save_file


def test_numbers_dates_and_row_numbers(write_workbook):
    records = read_records(write_workbook({"Log": [[None], HEADER, *ROWS]}))
    assert records.table["ppv"].to_dict() == {3: 2.5, 4: 1.25}
    assert records.table["charge"].tolist() == [50, 80]
    expected_dates = [pd.Timestamp("2026-03-02 13:05"), pd.Timestamp("2026-03-09 09:30")]
    assert records.table["date"].tolist() == expected_dates
    assert not records.problems


@pytest.mark.parametrize("sheet", [None, "Log", 2])
def test_merged_cell_fills_its_rows_on_its_own_sheet(write_workbook, sheet):
    rows = [
        ["Blast", "Distance (m)", "PPV (mm/s)"],
        ["B1", 300, 2.5],
        ["B2", None, 3.5],
        ["B3", None, 4.5],
    ]
    sheets = {"Cover": [["Quarry", None], [None, None]], "Log": rows}
    path = write_workbook(sheets, {"Cover": [(0, 0, 1, 1)], "Log": [(1, 1, 2, 1)]})
    records = read_records(path, sheet=sheet)
    assert records.table["distance"].fillna(0).tolist() == [300, 300, 0]


def test_hidden_sheet_is_reported_and_not_read(write_workbook):
    path = write_workbook({"Log": [HEADER, ROWS[0]], "Old": [HEADER, ROWS[1]]}, hidden=["Old"])
    records = read_records(path)
    assert records.table["ppv"].tolist() == [2.5]
    assert "unread-region" in get_codes(records.notes)
    assert "hidden sheet 'Old'" in records.unaccounted()[0]
