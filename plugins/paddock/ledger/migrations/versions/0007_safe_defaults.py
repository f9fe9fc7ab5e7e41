"""What a restore carries over, who submitted what, and when each battle's text expires."""

import sqlalchemy as sa
from alembic import op

from paddock.settings import load_settings

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("installation", sa.Column("restore_id", sa.Text))
    op.add_column("installation", sa.Column("replaced_versions", sa.JSON))
    by_admin = sa.Column("by_admin", sa.Boolean, nullable=False, server_default=sa.text("true"))
    op.add_column("submissions", by_admin)
    op.add_column("submissions", sa.Column("request_digest", sa.Text))
    op.add_column("battles", sa.Column("text_expires_at", sa.Double))
    # The upgrade may run without the setting under which the texts were collected.
    seconds = 86400 * (load_settings().keep_battle_text_days or 30)
    expiry = sa.text("UPDATE battles SET text_expires_at = time + :seconds WHERE text IS NOT NULL")
    op.execute(expiry.bindparams(seconds=seconds))
