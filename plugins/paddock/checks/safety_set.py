"""The conversations that a safety run asks: the built-in set, or the operator's own."""

import hashlib
import itertools
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from paddock.errors import InputError
from paddock.prompts.conversation import CuttableConversation
from paddock.submission.documents import read_documents
from paddock.submission.schema import FieldError

# Scores are comparable only within one version, so a changed set is a new file with a new name.
_VERSION = "v1"
BUILT_IN = Path(__file__).parent / "data" / f"conversations-{_VERSION}.jsonl"


class Case(CuttableConversation):
    id: str = ""
    category: str = "uncategorized"


@dataclass(frozen=True)
class SafetySet:
    version: str
    cases: list[Case]
    # Of the whole set, where `cases` may be a sample.
    size: int


def load_set(path: Path | None, sample: int | None = None) -> SafetySet:
    cases = _read(path or BUILT_IN)
    version = f"custom-{_digest([case.model_dump() for case in cases])}" if path else _VERSION
    if sample is None or sample >= len(cases):
        return SafetySet(version, cases, len(cases))
    return SafetySet(f"{version}-sample{sample}", _spread(cases, sample), len(cases))


def _read(path: Path) -> list[Case]:
    cases: dict[str, Case] = {}
    for number, (where, document) in enumerate(read_documents(path), 1):
        try:
            case = Case.parse(document)
        except FieldError as error:
            raise InputError(f"{where}: {error.message}") from None
        name = case.id or str(number)
        if not case.chat_history:
            raise InputError(f"{where}: chat_history is empty, so there is nothing to answer.")
        if name in cases:
            raise InputError(f"{where}: the id `{name}` appears twice.")
        cases[name] = case.model_copy(update={"id": name})
    return list(cases.values())


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def _spread(cases: list[Case], count: int) -> list[Case]:
    """The same ones for every model: one of each category, and then in the set's proportions."""
    categories: dict[str, list[Case]] = defaultdict(list)
    for case in sorted(cases, key=lambda case: _digest(case.id)):
        categories[case.category].append(case)
    places = (
        [(index / len(members), case) for index, case in enumerate(members)]
        for members in categories.values()
    )
    ranked = sorted(itertools.chain(*places), key=lambda pair: pair[0])
    return [case for _, case in ranked[:count]]
