"""Read battles from CSV, JSON, Parquet or an Excel workbook, however they were saved."""

import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from types import MappingProxyType

import numpy as np

from paddock.arena.tally import Tally
from paddock.errors import InputError
from paddock.files import decode
from paddock.submission.binary_tables import PARQUET, WORKBOOK, read_parquet, read_workbook
from paddock.submission.tables import LineError, Table, clean, keyword, read_table

_ONE_HOT = ("winner_model_a", "winner_model_b", "winner_tie")
_FORMS = (
    ("left", "right", "winner"),
    ("model_a", "model_b", "winner"),
    ("model_a", "model_b", *_ONE_HOT),
)
_SCORES = {"left": 1.0, "model_a": 1.0, "right": 0.0, "model_b": 0.0}
_TIE = re.compile(r"tie(_?\(.*\))?|draw|both_?(bad|good)")
_MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_HINT = (
    "A battle has `left`, `right` and `winner`, or `model_a`, `model_b` and `winner`. "
    "The winner is one of the first two words, `tie`, or a model's name."
)
# A line with a brace is no title: it may be what is left of a battle.
_JSON_AFTER_TITLE = re.compile(r"(?:[^{}\n]*\n)*?[ \t]*(\{|\[\s*\{)")
_SPACE = re.compile(r"\s*")

# Columns that tell one vote from another with the same result.
_IDENTIFYING = re.compile(
    r"(.*_)?(id|uuid|date|day|time|datetime|timestamp|tstamp|at|turn|judge|voter|user|annotator)"
    r"|question|prompt"
)

# A line's number, its cells in the order of a form, and its identifying cells.
_Row = tuple[int, tuple[str, ...], list[object]]


@dataclass(frozen=True)
class Battle:
    left: str
    right: str
    score: float  # The left model's: 1, 0.5 or 0.


def read_battles(data: bytes, name: str, encoding: str | None = None) -> list[Battle]:
    """Read all of a file's battles, or raise `InputError` for its first bad line."""
    return [battle for battle, _ in _read(data, name, encoding)]


def read_identified_battles(
    data: bytes, name: str, encoding: str | None = None
) -> list[tuple[Battle, str]]:
    """Read each battle with its ids, time and voter as one text, which is empty if it has none."""
    return [
        (battle, "\t".join(filter(None, (clean(str(cell)) for cell in cells if cell is not None))))
        for battle, cells in _read(data, name, encoding)
    ]


def _read(data: bytes, name: str, encoding: str | None) -> Iterator[tuple[Battle, list[object]]]:
    known: dict[tuple[str, ...], Battle] = {}
    try:
        for line, cells, identity in _rows(data, name, encoding):
            battle = known.get(cells)
            if battle is None:
                battle = known[cells] = _battle(line, *cells)
            yield battle, identity
    except LineError as error:
        raise InputError(f"{name}, {error}.", _HINT) from None
    if not known:
        raise InputError(f"{name} holds no battles.", _HINT)


def tally_of(
    battles: Iterable[Battle], spellings: Mapping[str, str] = MappingProxyType({})
) -> Tally:
    """Count battles, with each model on its first trial."""
    usual = spellings.get
    counts = Counter((usual(b.left, b.left), usual(b.right, b.right), b.score) for b in battles)
    names = sorted({name for left, right, _ in counts for name in (left, right)})
    number = {name: index for index, name in enumerate(names)}
    first = np.array([number[left] for left, _, _ in counts], dtype=np.int64)
    second = np.array([number[right] for _, right, _ in counts], dtype=np.int64)
    scores = np.array([score for _, _, score in counts])
    times = np.array(list(counts.values()), dtype=np.int64)
    wins, losses, ties = (times * (scores == score) for score in (1, 0, 0.5))
    return Tally(names, [1] * len(names), first, second, wins, losses, ties)


def _battle(line: int, left: str, right: str, *result: str) -> Battle:
    winner = result[0] if len(result) == 1 else _marked_winner(line, result)
    left, right, winner = clean(left), clean(right), clean(winner)
    for what, value in (("first model", left), ("second model", right), ("winner", winner)):
        if not value:
            raise LineError(line, f"the {what} is missing")
        if not _is_text(value):
            raise LineError(line, f"the {what}, {value[:80]!r}, holds a control character")
    if left == right:
        raise LineError(line, f"`{left[:80]}` battles itself")
    word = keyword(winner)
    by_word = 0.5 if _TIE.fullmatch(word) else _SCORES.get(word)
    by_name = 1.0 if winner == left else 0.0 if winner == right else None
    if by_word is None and by_name is None and left.casefold() != right.casefold():
        by_name = {left.casefold(): 1.0, right.casefold(): 0.0}.get(winner.casefold())
    if by_word is None and {left, right}.isdisjoint("aAbB"):
        by_word = {"a": 1.0, "b": 0.0}.get(word)
    score = by_name if by_word is None else by_word
    if score is None:
        choices = f"`{left[:80]}`, `{right[:80]}`, a side or a tie"
        raise LineError(line, f"the winner `{winner[:80]}` is not {choices}")
    if by_name not in (None, score):
        raise LineError(line, f"the winner `{winner}` names one model and means another result")
    return Battle(left, right, score)


def _marked_winner(line: int, cells: Sequence[str]) -> str:
    marks = [_MARKS.get(keyword(cell)) for cell in cells]
    if None in marks or marks.count(True) != 1:
        raise LineError(line, f"exactly one of {', '.join(_ONE_HOT)} must be 1, and the others 0")
    return _ONE_HOT[marks.index(True)].removeprefix("winner_")


@lru_cache(maxsize=1 << 15)
def _is_text(cell: str) -> bool:
    return not any(unicodedata.category(character) in ("Cc", "Cs") for character in cell)


def _columns(line: int, headings: Sequence[str]) -> list[int] | None:
    words = [keyword(heading) for heading in headings]
    for form in _FORMS:
        if all(word in words for word in form):
            if twice := next((word for word in form if words.count(word) > 1), None):
                raise LineError(line, f"`{twice}` is there twice")
            return [words.index(word) for word in form]
    return None


def _identifying(headings: Sequence[str]) -> list[int]:
    """Find the identifying columns, in the order of their names."""
    words = sorted((keyword(heading), index) for index, heading in enumerate(headings))
    return [index for word, index in words if _IDENTIFYING.fullmatch(word)]


def _is_used(heading: str) -> bool:
    return any(keyword(heading) in form for form in _FORMS) or bool(_identifying([heading]))


def _is_header(words: list[str]) -> bool:
    return any(set(form) <= set(words) for form in _FORMS)


def _rows(data: bytes, name: str, encoding: str | None) -> Iterator[_Row]:
    if data.startswith(PARQUET):
        return _object_rows(enumerate(read_parquet(io.BytesIO(data), name, _is_used), 1))
    if data.startswith(WORKBOOK):
        return _table_rows(read_workbook(io.BytesIO(data), name, _is_header))
    text = decode(data, name, encoding)
    start = _skip_space(text, 0)
    if start == len(text):
        return iter(())
    if re.match(r'\{\s*["}]|\[\s*[{\]]', text[start : start + 1000]):
        return _object_rows(_json_values(text, start))
    # A `StringIO` would copy the text, at four bytes a character.
    table = read_table((line[0] for line in re.finditer(r".*\n|.+", text)), _is_header)
    if not table and (found := _JSON_AFTER_TITLE.match(text)):
        return _object_rows(_json_values(text, found.start(1)))
    return _table_rows(table)


def _table_rows(table: Table | None) -> Iterator[_Row]:
    if table is None:
        raise LineError(1, "no header names the models and the winner")
    header, rows = table
    pick = itemgetter(*_columns(*header) or ())
    identifying = _identifying(header[1])
    return ((line, pick(row), [row[index] for index in identifying]) for line, row in rows)


def _object_rows(objects: Iterable[tuple[int, object]]) -> Iterator[_Row]:
    forms: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}
    for line, value in objects:
        if not isinstance(value, dict):
            raise LineError(line, "this is not a JSON object")
        keys = tuple(value)
        if keys not in forms:
            if not (columns := _columns(line, keys)):
                raise LineError(line, "a model or the winner is missing")
            forms[keys] = [keys[n] for n in columns], [keys[n] for n in _identifying(keys)]
        form, identifying = forms[keys]
        cells = tuple(_json_text(line, key, value[key]) for key in form)
        yield line, cells, [value[key] for key in identifying]


def _json_text(line: int, key: str, value: object) -> str:
    if isinstance(value, str | int | float):
        return str(value)
    if value is None:
        return ""
    raise LineError(line, f"`{key}` is not text")


def _json_values(text: str, position: int) -> Iterator[tuple[int, object]]:
    """Each value of an array, or of a file of values, with the line that it starts on."""
    # A model named 1.10 keeps that name, as it would in a CSV file.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    in_array = text[position] == "["
    position = _skip_space(text, position + in_array)
    line, counted = 1, 0
    while True:
        line, counted = line + text.count("\n", counted, position), position
        if position == len(text):
            if in_array:
                raise LineError(line, "the array is cut short")
            return
        if in_array and text[position] == "]":
            in_array, end = False, position + 1
        else:
            try:
                value, end = decoder.raw_decode(text, position)
            except json.JSONDecodeError as error:
                problem = f"this is not valid JSON ({error.msg.removesuffix(' at')})"
                raise LineError(error.lineno if in_array else line, problem) from None
            except RecursionError:
                raise LineError(line, "this is nested too deeply") from None
            yield line, value
        position = _skip_space(text, end)
        if text.startswith(",", position):
            position = _skip_space(text, position + 1)


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position
