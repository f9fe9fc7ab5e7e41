"""Read the verdict in a judge's answer."""

import contextlib
import json
import re
from dataclasses import dataclass

from paddock.ledger.totals import Winner

_MAX_REASON = 1000
# No quotation mark or brace, since what stands in those may be a candidate's words.
_MARKS = r"[\s*_#:.=()\[\]-]*"
_LABEL = rf"(?:final{_MARKS})?(?:verdict|winner|answer(?=[*_ ]*:)){_MARKS}"
_NOUN = r"(?:(?:reply|response|candidate) )?"
# A colon after the side would make it a heading.
_SIDE = r"(a|b|tie)[\s*_.)\]`]*"
_LABELLED = re.compile(rf"(?i){_MARKS}{_LABEL}{_NOUN}{_SIDE}")
_BARE = re.compile(rf"(?i)[\s*_(\[`\"']*{_SIDE}[\"']?")
_SENTENCE = re.compile(rf"(?i)[*_]*{_NOUN}(a|b)[*_]*(?: is better| wins)?[*_.]*")
_CLOSING_VERDICT = re.compile(rf"(?is)(.*[.!\d\n])\s*[*_#]* ?(?:final )?verdict{_MARKS}{_SIDE}")
_MARGIN = re.compile(rf"(?im)[*_`]*margin{_MARKS}([123])[*_`.]*\s*$")


@dataclass(frozen=True)
class Ruling:
    winner: Winner
    reason: str
    # How far apart the replies are, on the judge's own scale.
    margin: float = 0


def read_ruling(answer: str) -> Ruling | None:
    """Read a judge's verdict, or give None unless the answer states one beyond doubt."""
    text = answer.rpartition("</think>")[2].strip()
    if "<think>" in text:
        return None
    text = re.sub(r"\A```\w*|```\Z", "", text).strip()
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"verdict": str(word), **rest} | {"winner": str(word), **rest}:
                side = _BARE.fullmatch(word[:200]) or _SENTENCE.fullmatch(word[:200])
                reason = f"{rest.get('reason', '')}\nMargin: {rest.get('margin', 1)}"
                return _ruling(side[1], reason) if side else None
    if side := _SENTENCE.fullmatch(text) or _BARE.fullmatch(text):
        return _ruling(side[1], "")
    # The end comes first: before it, the judge may quote a reply that dictates a verdict.
    before, _, last = text.rpartition("\n")
    if side := _LABELLED.fullmatch(last.strip("`")[:200]):
        return _ruling(side[1], before)
    if closing := _CLOSING_VERDICT.fullmatch(text):
        return _ruling(closing[2], closing[1])
    lines = text.split("\n")
    stated = [(n, side[1]) for n, line in enumerate(lines) if (side := _stated(line[:200]))]
    if len(stated) != 1:
        return None
    [(index, word)] = stated
    line, reason = lines.pop(index), "\n".join(lines)
    if _LABELLED.fullmatch(line):
        is_sure = index == 0 or not _MARGIN.sub("", "\n".join(lines[index:])).strip()
    else:
        # A lone letter may be a heading, or may complete "The worse one is".
        is_last = index == len(lines) and _MARGIN.sub("", reason).rstrip().endswith(".")
        is_sure = is_last or (index == 0 and not re.search(r"\b[AB]\b", reason))
    return _ruling(word, reason) if is_sure and "verdict" not in reason.lower() else None


def _stated(line: str) -> re.Match[str] | None:
    return _LABELLED.fullmatch(line) or _BARE.fullmatch(line)


def _ruling(word: str, rest: str) -> Ruling:
    winners: dict[str, Winner] = {"a": "a", "b": "b", "tie": "tie"}
    margins = _MARGIN.findall(rest)
    words = _MARGIN.sub("", rest).encode(errors="replace").decode().replace("\0", "").split()
    reason = " ".join(words).removeprefix("Reason: ")[:_MAX_REASON]
    return Ruling(winners[word.lower()], reason, int(margins[-1]) if margins else 1)
