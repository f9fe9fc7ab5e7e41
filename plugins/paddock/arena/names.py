"""Names that differ only in letter case or width, such as `Alpha` and `alpha`, are one model's."""

import unicodedata
from collections.abc import Iterable, Sequence


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def join_spellings(
    pairs: Iterable[tuple[str, str]], ids: Sequence[str] = (), rated: Sequence[str] = ()
) -> dict[str, str]:
    """Map each stray spelling to a submission's id, a name that is rated, or the first spelling.

    Spellings that battle each other are two models, and stay apart. So do two that are rated.
    """
    met = dict.fromkeys(pairs)
    folded = {name: _folded(name) for name in dict.fromkeys(n for pair in met for n in pair)}
    apart = {folded[left] for left, right in met if folded[left] == folded[right]}
    usual = {_folded(name): name for name in reversed([*ids, *rated, *folded])}
    submitted = set(ids)
    settled = {name for name in rated if usual[_folded(name)] not in submitted}
    return {
        name: usual[key]
        for name, key in folded.items()
        if name != usual[key] and key not in apart and name not in settled
    }
