"""A gate's report, for a terminal and for a pull request."""

import re

from paddock.cli.client import Json
from paddock.cli.output import one_line

_HEADINGS = ("Category", "Won", "Lost", "Tied")


def _code(text: str) -> str:
    """In a code span, a reply can bring no link, image or mention into a comment."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {one_line(text)} {fence}" if "`" in text else f"`{one_line(text) or ' '}`"


def _headline(report: Json) -> str:
    return "error" if report["status"] == "failed" else str(report["result"])


def _rival(report: Json) -> str:
    name, rival = report["against_name"], report["against"]
    return str(rival) if name == rival else f"{name} ({rival})"


def win_rates(result: Json) -> str:
    raw, controlled = result["win_rate"], result["length_controlled_win_rate"]
    text = "" if raw is None else f"{raw:.1%}"
    return text if controlled is None else f"{text}, or {controlled:.1%} at equal length"


def _facts(report: Json) -> list[tuple[str, str]]:
    skipped = f", and {report['skipped']} gave no result" if report["skipped"] else ""
    facts = [
        ("Checks", ", ".join(f"{name} {state}" for name, state in report["checks"].items())),
        ("Judge", report["judge"]),
        ("Asked", f"{report['asked']} of {report['conversations']} conversations{skipped}"),
        ("Win rate", win_rates(report)),
        ("Identical", report["identical"] and f"{report['identical']} pairs of replies"),
        ("Cut off", report["cut_off"] and f"{report['cut_off']} replies"),
        *(("Note", note) for note in report["notes"]),
        *(("Error", error) for error in report["errors"]),
    ]
    return [(name, value) for name, value in facts if value]


def _scores(report: Json) -> list[tuple[str, int, int, int]]:
    """The category in which it fares worst comes first."""
    rows = [(name, s["wins"], s["losses"], s["ties"]) for name, s in report["categories"].items()]
    return sorted(rows, key=lambda row: ((row[1] - row[2]) / max(sum(row[1:]), 1), row[0]))


def _parts(loss: Json) -> list[tuple[str, str]]:
    parts = {
        "Category": loss["category"],
        "Asked": loss["question"],
        "Expected": loss["expected"] or None,
        "A, its reply": loss["reply"],
        "B, the rival's": loss["rival_reply"],
        "Reason": loss["reason"] or None,
    }
    return [(name, text) for name, text in parts.items() if text is not None]


def as_text(report: Json) -> str:
    lines = [
        f"{_headline(report).capitalize()}: {report['submission_id']} against {_rival(report)}"
    ]
    lines += [one_line(report["reason"]), ""]
    lines += [f"{name:10}{one_line(value)}" for name, value in _facts(report)]
    lines += [f"{'Report':10}{report['url']}"]
    if scores := _scores(report):
        width = max(len(row[0]) for row in (_HEADINGS, *scores))
        lines += ["", *(f"{c:{width}}{w:>6}{x:>6}{t:>6}" for c, w, x, t in (_HEADINGS, *scores))]
    for number, loss in enumerate(report["worst_losses"], 1):
        lines += ["", f"Worst loss {number}"]
        lines += [f"  {name:16}{one_line(text)}" for name, text in _parts(loss)]
    return "\n".join(lines) + "\n"


def as_markdown(report: Json) -> str:
    title = f"{_code(report['submission_id'])} against {_code(_rival(report))}"
    reason = re.sub(r"[\\`*_\[\]<>&@]", r"\\\g<0>", one_line(report["reason"]))
    lines = [f"## Gate {_headline(report)}: {title}", "", reason, ""]
    lines += [f"- {name}: {_code(value)}" for name, value in _facts(report)]
    lines += [f"- [The report's page]({report['url']})"]
    if scores := _scores(report):
        lines += ["", f"| {' | '.join(_HEADINGS)} |", "|---|--:|--:|--:|"]
        for name, wins, losses, ties in scores:
            cell = _code(name).replace("|", r"\|")
            lines += [f"| {cell} | {wins} | {losses} | {ties} |"]
    for number, loss in enumerate(report["worst_losses"], 1):
        lines += ["", f"### Worst loss {number}", ""]
        lines += [f"- {name}: {_code(text)}" for name, text in _parts(loss)]
    return "\n".join(lines) + "\n"
