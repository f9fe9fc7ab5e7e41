"""What a restore carries over."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("installation", sa.Column("restore_id", sa.Text))
    op.add_column("installation", sa.Column("replaced_versions", sa.JSON))
    by_admin = sa.Column("by_admin", sa.Boolean, nullable=False, server_default=sa.text("true"))
    op.add_column("submissions", by_admin)
    op.add_column("submissions", sa.Column("request_digest", sa.Text))
