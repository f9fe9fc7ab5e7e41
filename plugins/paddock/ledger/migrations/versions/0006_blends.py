"""Members of blends, requests to endpoints, browsers' sessions, and who began a teardown."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("submissions", sa.Column("teardown_reason", sa.Text))
    op.create_table(
        "blend_members",
        sa.Column("member_id", sa.Text, sa.ForeignKey("submissions.id"), primary_key=True),
        sa.Column("blend_id", sa.Text, sa.ForeignKey("submissions.id"), primary_key=True),
    )
    op.create_table(
        "endpoint_days",
        sa.Column("endpoint", sa.Text, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True),
        sa.Column("requests", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("token_digest", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
