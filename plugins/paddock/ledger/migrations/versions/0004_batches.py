"""Batches of votes, totals by source, a judge's reasons, a battle's text, and gates."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    batches = op.create_table(
        "batches",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("key", sa.Text, unique=True),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("voter", sa.Text, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("public", sa.Boolean, nullable=False),
        sa.Column("voided", sa.Boolean, nullable=False),
        sa.Column("changes", sa.Integer, nullable=False),
        sa.Column("changed_by", sa.Text),
        sa.Column("changed_at", sa.Double),
    )
    op.create_table(
        "gates",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column(
            "submission_id", sa.Text, sa.ForeignKey("submissions.id"), nullable=False, index=True
        ),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("report", sa.JSON, nullable=False),
    )
    for table in ("battles", "imports"):
        # Alembic would add the reference in a second step, which SQLite lacks.
        op.execute(f"ALTER TABLE {table} ADD COLUMN batch INTEGER REFERENCES batches (id)")
    op.add_column("battles", sa.Column("category", sa.Text))
    op.add_column("battles", sa.Column("reason", sa.Text))
    op.add_column("battles", sa.Column("text", sa.JSON))
    op.add_column("imports", sa.Column("length", sa.BigInteger))
    op.add_column("imports", sa.Column("reverse_digest", sa.Text))
    _put_votes_in_batches(batches)
    op.create_index("ix_battles_batch", "battles", ["batch"])
    kept = sa.text("text IS NOT NULL")
    op.create_index("ix_battles_text", "battles", ["id"], sqlite_where=kept, postgresql_where=kept)
    _total_by_source()


def _put_votes_in_batches(batches: sa.Table) -> None:
    """An import's votes share its time. The others are grouped by their source, voter and day."""
    connection = op.get_bind()
    battles = sa.table("battles", *map(sa.column, ("id", "time", "source", "voter", "batch")))
    imports = sa.table("imports", *map(sa.column, ("time", "length", "batch")))
    column = battles.c
    period = sa.literal_column(
        "CASE source WHEN 'import' THEN time ELSE floor(time / 86400) END", sa.Double
    )
    first, last = sa.func.min(column.id), sa.func.max(column.id)
    groups = (
        sa.select(column.source, column.voter, period, sa.func.min(column.time), first, last)
        .where(column.source.is_not(None))
        .group_by(column.source, column.voter, period)
        .order_by(first)
    )
    for source, voter, when, began, low, high in connection.execute(groups).all():
        name = f"{source.partition(':')[0]}-{secrets.token_hex(6)}"
        row = {"name": name, "source": source, "voter": voter or "", "time": began}
        made = batches.insert().values(**row, public=True, voided=False, changes=0)
        batch = connection.execute(made.returning(batches.c.id)).scalar_one()
        members = column.id.between(low, high), column.source == source, column.voter == voter
        joined = battles.update().where(*members, period == when).values(batch=batch)
        length = connection.execute(joined).rowcount
        if source == "import":
            imported = imports.update().where(imports.c.time == began)
            connection.execute(imported.values(length=length, batch=batch))


def _total_by_source() -> None:
    op.drop_table("pairs")
    op.create_table(
        "pairs",
        sa.Column("a", sa.Integer, sa.ForeignKey("players.id"), primary_key=True),
        sa.Column("b", sa.Integer, sa.ForeignKey("players.id"), primary_key=True),
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("wins", sa.BigInteger, nullable=False),
        sa.Column("losses", sa.BigInteger, nullable=False),
        sa.Column("ties", sa.BigInteger, nullable=False),
    )
    op.execute(
        """
        INSERT INTO pairs (a, b, source, wins, losses, ties)
        SELECT
            CASE WHEN a < b THEN a ELSE b END,
            CASE WHEN a < b THEN b ELSE a END,
            source,
            sum(CASE WHEN winner <> 'tie' AND (winner = 'a') = (a < b) THEN 1 ELSE 0 END),
            sum(CASE WHEN winner <> 'tie' AND (winner = 'a') <> (a < b) THEN 1 ELSE 0 END),
            sum(CASE WHEN winner = 'tie' THEN 1 ELSE 0 END)
        FROM battles WHERE counted GROUP BY 1, 2, 3
        """
    )
