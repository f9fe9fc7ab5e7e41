"""The bytes of Parquet files and Excel workbooks."""

import io

import openpyxl
import pyarrow.parquet


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cells in sheet.rows:
            for cell in cells:
                # Or a text such as `=1+1` would be written as a formula.
                cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    book.save(file)
    return file.getvalue()
