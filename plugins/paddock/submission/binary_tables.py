"""Read Parquet files and Excel workbooks, a few rows at a time."""

import warnings
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, BinaryIO

from paddock.errors import InputError
from paddock.submission.tables import (
    MAX_TITLE_LINES,
    IsHeader,
    Table,
    TableRow,
    keyword,
    rows_under,
)

# The first four bytes of each kind of file.
PARQUET, WORKBOOK = b"PAR1", b"PK\x03\x04"


def read_parquet(
    file: BinaryIO, name: str, is_wanted: Callable[[str], object] = bool
) -> Iterator[dict[str, Any]]:
    """Yield each row, with the columns whose names are wanted."""
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        columns = list(filter(is_wanted, table.schema_arrow.names))
        for batch in table.iter_batches(1000, columns=columns):
            yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from None


def read_workbook(file: BinaryIO, name: str, is_header: IsHeader) -> Table | None:
    """Read the one visible sheet that has a header, as `read_table` reads a CSV."""
    tables = {}
    for title, rows in _sheets(file, name):
        for number, cells in islice(rows, MAX_TITLE_LINES):
            if is_header(headings := list(map(keyword, cells))):
                tables[title] = (number, headings), rows_under(headings, rows)
                break
    if len(tables) > 1:
        hint = "Hide or delete the sheets that are not meant."
        raise InputError(f"{name} has a table on several sheets: {', '.join(tables)}.", hint)
    return next(iter(tables.values()), None)


def _sheets(file: BinaryIO, name: str) -> list[tuple[str, Iterator[TableRow]]]:
    import openpyxl

    # For a damaged file, openpyxl raises whatever its zip and XML parsers do.
    refusal = InputError(f"{name} cannot be read as an Excel workbook.", "Save it as xlsx or CSV.")

    def rows(sheet: Any) -> Iterator[TableRow]:
        # Some programs state too small a size, at which the reading would stop.
        sheet.reset_dimensions()
        try:
            yield from enumerate((list(map(_as_shown, row)) for row in sheet.rows), 1)
        except Exception as error:
            raise refusal from error

    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    except Exception as error:
        raise refusal from error
    return [(each.title, rows(each)) for each in book.worksheets if each.sheet_state == "visible"]


def _as_shown(cell: Any) -> str:
    match cell.value:
        case None:
            return ""
        case bool(value):
            return str(value).upper()
        case int(value) | float(value):
            return f"{value * 100:.15g}%" if "%" in cell.number_format else f"{value:.15g}"
        case datetime() as moment:
            return str(moment).removesuffix(" 00:00:00")
    return str(cell.value).replace("_x000D_", "")
