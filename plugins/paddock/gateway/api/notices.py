"""Headers that say what became of a request."""

from collections.abc import Iterable
from urllib.parse import quote

from paddock.responders.clients.protocol import Completion

_MOST_NAMES = 32


def notice_headers(answer: Completion, ignored: Iterable[str] = ()) -> dict[str, str]:
    names = list(dict.fromkeys([*answer.ignored, *ignored]))[:_MOST_NAMES]
    headers = {
        "paddock-ignored": ", ".join(quote(name[:64]) for name in names),
        "paddock-input-cut": "true" * answer.was_cut,
        "paddock-cut-in-thinking": "true" * any(r.cut_in_thinking for r in answer.replies[:1]),
        "paddock-max-tokens": str(answer.max_tokens or ""),
    }
    return {name: value for name, value in headers.items() if value}
