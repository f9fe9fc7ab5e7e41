"""Services' replicas, health and demand. Running services are adopted as they are."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def _required(name: str, kind: Any, default: str) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=default)


def upgrade() -> None:
    op.add_column("installation", sa.Column("lease_owner", sa.Text))
    op.add_column("installation", sa.Column("lease_expires_at", sa.Double))
    op.add_column("submissions", _required("min_replicas", sa.Integer, "0"))
    op.add_column("submissions", sa.Column("max_replicas", sa.Integer))
    for name in ("usual_replicas", "replicas", "held_replicas"):
        op.add_column("services", _required(name, sa.Integer, "1"))
    for name in ("phase_at", "used_at", "failed_at", "busy_seconds", "sleep_asked_at"):
        op.add_column("services", _required(name, sa.Double, "0"))
    for column in (
        _required("replica_gpus", sa.Integer, "0"),
        _required("phase", sa.Text, "awake"),
        sa.Column("addresses", sa.JSON),
        sa.Column("fault", sa.JSON),
        sa.Column("wake_seconds", sa.Double),
        sa.Column("waiting_since", sa.Double),
    ):
        op.add_column("services", column)
    op.create_index("ix_services_held", "services", ["held_replicas"])
    op.create_table(
        "demand",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("source", "service", "kind")),
        sa.Column("requests", sa.Integer, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_table(
        "gpu_days",
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("busy_seconds", sa.Double, nullable=False),
    )
    op.create_table(
        "outcomes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("submission_id", sa.Text, nullable=False),
        sa.Column("time", sa.Double, nullable=False, index=True),
        sa.Column("answered", sa.Integer, nullable=False),
        sa.Column("failed", sa.Integer, nullable=False),
    )
    op.execute(
        "INSERT INTO gpu_days SELECT id, CAST(status_at / 86400 AS INTEGER), gpu_seconds, 0 "
        "FROM submissions WHERE gpu_seconds > 0"
    )
    _adopt_services()


def _adopt_services() -> None:
    connection = op.get_bind()
    services = sa.Table("services", sa.MetaData(), autoload_with=connection)
    for row in connection.execute(services.select()).all():
        replicas = 0 if row.state == "gone" else row.definition.get("replicas", 1)
        adopted = services.update().where(services.c.name == row.name)
        connection.execute(
            adopted.values(
                **dict.fromkeys(("usual_replicas", "replicas", "held_replicas"), replicas),
                replica_gpus=row.gpus // max(replicas, 1),
                phase="awake" if row.endpoint else "starting",
                phase_at=time.time(),
                addresses=[row.endpoint] if row.endpoint else [],
            )
        )
