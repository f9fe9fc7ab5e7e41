"""Records as CSV that a spreadsheet shows as it is written."""

import csv
import io
import sys
from typing import Annotated

import typer

from paddock.cli.client import Json
from paddock.cli.views import quantization_of
from paddock.errors import InputError
from paddock.submission.tables import as_cell

CsvFlag = Annotated[bool, typer.Option("--csv", help="Print CSV on stdout.")]
_COLUMNS = [
    *("submission_id", "model_name", "model_repo", "revision", "developer_uid", "status"),
    *("timestamp", "celo_rating", "celo_low", "celo_high", "num_battles", "win_ratio"),
    *("family_friendly_score", "median_latency", "gpu_hours", "tokens_in", "tokens_out"),
    *("aliases", "tags", "engine", "subfolder", "quantization_mode"),
]


def _row(record: Json) -> Json:
    low, high = record["celo_interval"] or (None, None)
    latency = (record["stress"] or {}).get("percentiles", {}).get("50")
    extra = {
        "celo_low": low,
        "celo_high": high,
        "median_latency": latency,
        "subfolder": record["request"]["subfolder"],
        "quantization_mode": quantization_of(record),
        "aliases": " ".join(record["aliases"]),
    }
    fields = record | record["usage"] | extra
    return {name: fields[name] for name in _COLUMNS} | dict(record["generation_params"])


def print_csv(page: Json, as_json: bool) -> None:
    if as_json:
        raise InputError("Give either --csv or --json.")
    rows, text = list(map(_row, page["models"])), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0] if rows else _COLUMNS)
    writer.writerows(map(as_cell, row.values()) for row in rows)
    # Without a byte order mark, Excel reads UTF-8 as the local code page.
    sys.stdout.buffer.write(
        text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")
    )
