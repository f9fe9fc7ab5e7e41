"""Records, as people read them."""

from rich.console import Console
from rich.table import Table

from paddock.cli.client import Json
from paddock.cli.output import out, print_json
from paddock.submission.differences import differences, versions_apart

_COLOURS = {"deployed": "green", "failed": "red", "pending": "yellow"}


def table(*headings: str) -> Table:
    """The first column holds names, which people copy, so it is never cut."""
    result = Table(box=None, pad_edge=False, header_style="bold")
    for index, heading in enumerate(headings):
        result.add_column(heading, no_wrap=index == 0, overflow="fold")
    return result


def print_table(rows: Table, console: Console = out) -> None:
    # A pipe has no width, and wrapped cells would defeat grep.
    console.width = console.width if console.is_terminal else 10_000
    console.print(rows)


def rating_text(rating: float | None, interval: list[float] | None) -> str:
    return f"{rating:.0f} ({interval[0]:.0f} to {interval[1]:.0f})" if interval else ""


def name_text(record: Json) -> str:
    """Its display name if it has one, and its aliases."""
    aliases = [f"[{alias}]" for alias in record["aliases"]]
    return " ".join(filter(None, [record["request"]["model_name"], *aliases]))


def is_safety_meaningful(record: Json) -> bool:
    return bool((record["safety"] or {}).get("is_meaningful", True))


def safety_text(record: Json) -> str:
    score = record["family_friendly_score"]
    return "" if score is None else f"{score:.2f}" if is_safety_meaningful(record) else "noise"


def latency_text(record: Json) -> str:
    median = (record["stress"] or {}).get("percentiles", {}).get("50")
    return "" if median is None else f"{median:.2f} s"


def quantization_of(record: Json) -> str | None:
    """What its weights are, or what was asked for until they are stored."""
    is_hosted = record["submission_type"] == "basic"
    return (record["artifact"] or record["request"])["quantization_mode"] if is_hosted else None


def _status(record: Json) -> str:
    return f"{record['status']} ({record['stage']})" if record["stage"] else str(record["status"])


def print_record(record: Json, as_json: bool) -> None:
    if as_json:
        print_json(record)
        return
    rows = {
        "Status": _status(record),
        "Waiting": record.get("waiting_for"),
        "Name": record["model_name"] != record["submission_id"] and record["model_name"],
        "Repo": " @ ".join(filter(None, [record["model_repo"], (record["revision"] or "")[:12]])),
        "Subfolder": record["request"]["subfolder"],
        "Developer": record["developer_uid"],
        "Engine": record["engine"],
        "Quantization": quantization_of(record),
        "Model": record["model_size"] and f"{record['model_architecture']}, {record['model_size']}",
    }
    if artifact := record["artifact"]:
        reuse = ", reused" if artifact["cache_hit"] else ""
        rows["Artifact"] = f"{artifact['bytes'] / 1e6:,.0f} MB{reuse}"
    if record["has_service"]:
        others = (
            f", shared with {', '.join(record['shared_with'])}" if record["shared_with"] else ""
        )
        rows["Service"] = record["service_name"] + others
    if blend := record["request"]["blend"]:
        members = (f"{each['submission_id']} ({each['weight']:g})" for each in blend["members"])
        rows["Blend"] = f"{blend['strategy']} of {', '.join(members)}"
    rows["In blends"] = ", ".join(record["blends"])
    rows["Aliases"] = ", ".join(record["aliases"])
    rows["Tags"] = ", ".join(f"{key}={value}" for key, value in record["tags"].items())
    if (usage := record["usage"])["requests"]:
        rows["Tokens"] = f"{usage['tokens_in']:,} in, {usage['tokens_out']:,} out"
    rows["GPU hours"] = record["gpu_hours"] and f"{record['gpu_hours']:.2f}"
    if ranks := (record["stress"] or {}).get("percentiles"):
        rows["Latency"] = f"median {ranks['50']:.2f} s, 95th percentile {ranks['95']:.2f} s"
    if rating := rating_text(record["celo_rating"], record["celo_interval"]):
        rows["Rating"] = f"{rating} after {record['num_battles']} battles"
    if (score := record["family_friendly_score"]) is not None:
        rows["Safety"] = f"{score:.2f} ± {record['family_friendly_standard_error']:.2f}"
        rows["Safety"] += "" if is_safety_meaningful(record) else ", not meaningful on noise"
    if bits := (record["fluency"] or {}).get("bits_per_byte"):
        rows["Fluency"] = f"{bits:.2f} bits per byte"
    rows |= {"Pinned": record["pinned"] and "yes", "Ineligible": record["ineligible_reason"]}
    if error := record["error"]:
        rows |= {"Error": f"in {error['stage']}: {error['message']}", "Remedy": error["hint"]}
    out.print(record["submission_id"], style=f"bold {_COLOURS.get(record['status'], '')}")
    for label, value in rows.items():
        if value:
            out.print(f"  {label:14}{value}")
    for warning in record["warnings"]:
        out.print(f"  {'Warning':14}{warning}", style="yellow")


def print_list(page: Json) -> None:
    rows = table("Submission", "Name", "Status", "Developer", "Changed", "Differs in")
    apart = versions_apart(page["models"])
    for record in page["models"]:
        changed = record["timestamp"][:16].replace("T", " ")
        cells = (
            record["submission_id"],
            name_text(record),
            _status(record),
            record["developer_uid"],
            changed,
        )
        rows.add_row(*cells, apart[record["submission_id"]], style=_COLOURS.get(record["status"]))
    print_table(rows)
    if len(page["models"]) < page["total"]:
        out.print(f"{len(page['models'])} of {page['total']}; --offset shows the others.")


def print_grid(page: Json) -> None:
    varied = differences([record["request"] for record in page["models"]])
    rows = table(
        "Submission", *(name.rpartition(".")[2] for name in varied), "Status", "Latency", "Safety"
    )
    for record, *values in zip(page["models"], *varied.values(), strict=True):
        rows.add_row(
            record["submission_id"],
            *map(str, values),
            _status(record),
            latency_text(record),
            safety_text(record),
        )
    print_table(rows)
