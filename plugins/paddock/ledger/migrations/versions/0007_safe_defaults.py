"""What a restore carries over."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("installation", sa.Column("restore_id", sa.Text))
    op.add_column("installation", sa.Column("replaced_versions", sa.JSON))
