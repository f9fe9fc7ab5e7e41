"""Aliases and their moves, events that change no status, token usage, and tokens that expire."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "aliases",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.id"), nullable=False),
        sa.Column("candidate", sa.Text, sa.ForeignKey("submissions.id")),
        sa.Column("share", sa.Double),
        sa.Column("earlier", sa.JSON, nullable=False),
        sa.Column("previous_until", sa.Double, nullable=False),
        sa.Column("moved_at", sa.Double, nullable=False),
    )
    op.create_table(
        "alias_moves",
        sa.Column("id", serial, primary_key=True),
        sa.Column("alias", sa.Text, nullable=False, index=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("by", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("submission_id", sa.Text),
        sa.Column("candidate", sa.Text),
        sa.Column("share", sa.Double),
    )
    op.create_table(
        "usage",
        sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.id"), primary_key=True),
        sa.Column("caller", sa.Text, primary_key=True),
        sa.Column("requests", sa.BigInteger, nullable=False),
        sa.Column("tokens_in", sa.BigInteger, nullable=False),
        sa.Column("tokens_out", sa.BigInteger, nullable=False),
    )
    op.add_column("events", sa.Column("kind", sa.Text, nullable=False, server_default="status"))
    op.add_column("installation", sa.Column("champion", sa.Text))
    op.add_column("tokens", sa.Column("expires_at", sa.Double))
