"""Services and reports get rows of their own. Each service that runs is adopted as it is."""

import time
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_CHECKS = ("stress", "safety", "profile")
_Json = sa.JSON(none_as_null=True)


def upgrade() -> None:
    services = op.create_table(
        "services",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("state", sa.Text, nullable=False, index=True),
        sa.Column("definition", _Json, nullable=False),
        sa.Column("artifact_uri", sa.Text, nullable=False),
        sa.Column("engine", sa.Text, nullable=False),
        sa.Column("context_tokens", sa.Integer, nullable=False),
        sa.Column("max_adapter_rank", sa.Integer, nullable=False),
        sa.Column("gpus", sa.Integer, nullable=False),
        sa.Column("endpoint", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("settled_at", sa.Double, nullable=False),
        sa.Column("left_at", sa.Double, nullable=False),
        sa.Column("lease_owner", sa.Text),
        sa.Column("lease_expires_at", sa.Double),
    )
    op.rename_table("checks", "reports")
    op.add_column("reports", sa.Column("state", sa.Text))
    op.add_column("reports", sa.Column("result", _Json))
    for name in ("service_reference", "adapter_reference"):
        op.add_column("submissions", sa.Column(name, sa.Text))
        op.create_index(f"ix_submissions_{name}", "submissions", [name])
    op.add_column(
        "submissions", sa.Column("gpu_seconds", sa.Double, nullable=False, server_default="0")
    )
    _move_rows(services)
    with op.batch_alter_table("submissions") as table:
        table.alter_column("service", new_column_name="planned_service")
        for name in ("endpoint", *_CHECKS):
            table.drop_column(name)


def _move_rows(services: sa.Table) -> None:
    connection, now, found = op.get_bind(), time.time(), sa.MetaData()
    submissions, reports, events = (
        sa.Table(name, found, autoload_with=connection)
        for name in ("submissions", "reports", "events")
    )
    deployed = _seconds_deployed(connection.execute(sa.select(events).order_by(events.c.id)), now)
    for row in connection.execute(sa.select(submissions)).all():
        changes: dict[str, Any] = {"gpu_seconds": row.gpus * deployed[row.id]}
        if row.service:
            changes["service"] = _renamed(row.service)
            connection.execute(sa.insert(services).values(_service(row, now)))
            changes["service_reference"] = row.service_name if row.service_attempt else None
        connection.execute(sa.update(submissions).filter_by(id=row.id).values(changes))
        for name in _CHECKS:
            if result := getattr(row, name):
                has_passed = result.get("passed", True) and not result.get("error")
                key = {"submission_id": row.id, "name": name}
                report = {"state": "passed" if has_passed else "failed", "result": result}
                if not connection.execute(reports.update().filter_by(**key), report).rowcount:
                    connection.execute(reports.insert(), {**key, **report, "run_id": ""})


def _seconds_deployed(events: sa.CursorResult[Any], now: float) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    since: dict[str, float] = {}
    for event in events:
        seconds[event.submission_id] += event.time - since.pop(event.submission_id, event.time)
        if event.status == "deployed":
            since[event.submission_id] = event.time
    for name, start in since.items():
        seconds[name] += now - start
    return seconds


def _renamed(definition: dict[str, Any]) -> dict[str, Any]:
    """The built-in server has moved, and its next start must find it."""
    moved = {"paddock.engines.server": "paddock.model_server"}
    command = [moved.get(part, part) for part in definition["spec"]["local_command"]]
    return definition | {"spec": definition["spec"] | {"local_command": command}}


def _service(row: sa.Row[Any], now: float) -> dict[str, Any]:
    params, attempt = row.request["generation_params"], row.service_attempt
    # A built-in server that is still running has the old code, which a newcomer may have outgrown.
    is_built_in = row.request["engine"] == "transformers"
    return {
        "name": row.service_name,
        "attempt": attempt or row.attempt,
        "state": "gone" if not attempt else "closed" if is_built_in else "open",
        # A redeploy that was under way had planned its next service already.
        "definition": _renamed(row.service) | {"attempt": attempt} if attempt else {},
        "artifact_uri": row.service["artifact_uri"],
        "engine": row.request["engine"],
        "context_tokens": params["max_input_tokens"] + params["max_output_tokens"],
        "max_adapter_rank": 0,
        "gpus": row.gpus,
        "endpoint": row.endpoint,
        "created_at": row.status_at,
        "settled_at": now,
        "left_at": 0,
    }
