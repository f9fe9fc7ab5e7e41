"""Read a CSV file as a spreadsheet saved it: under any title, and with any separator."""

import csv
import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice

_SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
_END = "\ud800"  # No decoded file holds a lone surrogate.
_NO_SEPARATOR = "\ud801"

# The number of the line on which a row starts, and its cells.
TableRow = tuple[int, list[str]]
# The header, as keywords, and the rows under it, each as wide.
Table = tuple[TableRow, Iterator[TableRow]]
IsHeader = Callable[[list[str]], object]


class LineError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


@lru_cache(maxsize=1 << 15)
def clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.replace("\ufeff", "").replace("\xa0", " ").strip())


@lru_cache(maxsize=1 << 15)
def keyword(cell: str) -> str:
    """A heading or a result, whatever its case and spacing."""
    return "_".join(clean(cell).casefold().replace("-", " ").split())


def read_table(lines: Iterator[str], is_header: IsHeader) -> Table | None:
    """Read a CSV's lines, or give None if the first 50 hold no header."""
    for line, content in enumerate(islice(lines, MAX_TITLE_LINES), 1):
        for separator in _SEPARATORS:
            cells = csv.reader([content[:100_000]], delimiter=separator, skipinitialspace=True)
            headings = list(map(keyword, next(cells, [])))
            if is_header(headings):
                # In a lone column, a comma is quoted only where it is the locale's separator.
                used = separator if len(headings) > 1 else _NO_SEPARATOR
                return (line, headings), rows_under(headings, _rows(lines, line, used))
    return None


def _rows(lines: Iterable[str], header_line: int, separator: str) -> Iterator[TableRow]:
    # A cell may hold a whole conversation. The limit is the process's, so it only rises.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    # An open quote would swallow the rest in silence, and `strict` refuses harmless padding too.
    reader = csv.reader(chain(lines, [_END]), delimiter=separator, skipinitialspace=True)
    line = header_line + 1
    for row in reader:
        if row and row[-1].endswith(_END):
            if row != [_END]:
                raise LineError(line, "a quote is never closed")
            return
        yield line, row
        line = header_line + reader.line_num + 1


def rows_under(headings: list[str], rows: Iterable[TableRow]) -> Iterator[TableRow]:
    """Yield the rows that hold data, each with a cell for every heading."""
    width = len(headings)
    named = next(index for index, heading in enumerate(headings) if heading)
    for line, row in rows:
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise LineError(line, f"there are {len(row)} cells under {width} headings")
            row = (row + [""] * width)[:width]
        # Files joined end to end repeat their header. Its first cell may keep a mark and quotes.
        is_header = keyword(row[named]).strip('"') == headings[named] and all(
            keyword(cell).strip('"') == heading for cell, heading in zip(row, headings, strict=True)
        )
        # A table that was copied from a chat ends with Markdown's fence.
        if not is_header and "".join(row).strip() not in ("", "```"):
            yield line, row


# A spreadsheet would run text that starts with one of these, also in its wide form.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def as_cell(value: object) -> object:
    """Write a value for a spreadsheet, which must not take a user's text for a formula."""
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
    is_formula = isinstance(text, str) and text.lstrip().startswith(_FORMULA)
    return f"'{text}" if is_formula else text
