"""Numbers, times and names as the pages spell them. Each is a filter of the templates."""

import json
import re
import time
from datetime import UTC, datetime

from markupsafe import Markup, escape

from paddock.arena.retirement import RETIRED, Verdict

NOTHING = "\N{EN DASH}"


def number(value: float | None, digits: int = 0) -> str:
    return NOTHING if value is None else f"{value:,.{digits}f}"


def percent(share: float | None, digits: int = 0) -> str:
    """It is 0% or 100% only if it is so exactly."""
    if share is None:
        return NOTHING
    while 0 < share < 1 and round(100 * share, digits) in (0, 100) and digits < 6:
        digits += 1
    return f"{share:.{digits}%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}\N{NO-BREAK SPACE}ms"
    if seconds < 59.95:
        return f"{seconds:.{2 if seconds < 9.995 else 1}f}\N{NO-BREAK SPACE}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.99995 * scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def moment(when: str | float) -> datetime:
    if isinstance(when, str):
        return datetime.fromisoformat(when)
    return datetime.fromtimestamp(when, UTC)


def ago(when: str | float) -> Markup:
    then = moment(when)
    age = time.time() - then.timestamp()
    units = ((86400, "day"), (3600, "hour"), (60, "minute"))
    spans = (f"{counted(int(age // length), unit)} ago" for length, unit in units if age >= length)
    text = f"{then.day} {then:%b %Y}" if age >= 30 * 86400 else next(spans, "just now")
    tag = Markup('<time datetime="{0}" title="{1:%Y-%m-%d %H:%M:%S} UTC">{2}</time>')
    return tag.format(then.isoformat(timespec="seconds"), then, text)


def when(moment_: float) -> str:
    return f"{moment(moment_):%Y-%m-%d %H:%M} UTC"


def verdict_text(verdict: Verdict) -> str:
    """The sweep's reason, for a model that is still deployed."""
    return sentence(
        verdict.reason.replace(f"{RETIRED}:", "the next sweep will retire it, as it is")
    )


def status_name(status: str) -> str:
    return "Torn down" if status == "torndown" else status.capitalize()


def source_name(source: str) -> str:
    if source.startswith("judge:"):
        return f"Judged by the model {source.removeprefix('judge:')}"
    return {"live": "Live votes", "import": "Imported"}.get(source, source)


def sentence(text: str) -> str:
    """A name at its start, such as a repo's or a field's, stays as it is spelt."""
    is_word = text.partition(" ")[0].rstrip(",:").isalpha()
    return (text[:1].upper() + text[1:] if is_word else text) + (
        "" if text.endswith((".", "?")) else "."
    )


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def prose(text: str) -> Markup:
    """Escaped text, with what stands between backticks set as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


FILTERS = (
    number,
    percent,
    counted,
    duration,
    size,
    moment,
    ago,
    when,
    verdict_text,
    status_name,
    source_name,
    sentence,
    as_json,
    prose,
)
