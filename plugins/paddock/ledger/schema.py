"""The tables. A change here needs a migration. Times are seconds since the epoch."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData()
Json = JSON(none_as_null=True)
# SQLite numbers rows by itself only for a column of type INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")

installation = Table(
    "installation",
    metadata,
    Column("id", Text, primary_key=True),
    Column("champion", Text),
    # New with each restore. It sets later services' names apart from any that the backup lacks.
    Column("restore_id", Text),
    # Each repo's latest version in the ledgers that restores have replaced.
    Column("replaced_versions", Json),
    # The reconciler's.
    Column("lease_owner", Text),
    Column("lease_expires_at", Double),
)

submissions = Table(
    "submissions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("service_name", Text, nullable=False, unique=True),
    Column("model_repo", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("developer_uid", Text, nullable=False, index=True),
    Column("request", Json, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
    Column("status", Text, nullable=False, index=True),
    Column("status_at", Double, nullable=False),
    Column("pinned", Boolean, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("stage", Text),
    Column("stage_started_at", Double),
    Column("stage_seconds", Json, nullable=False),
    Column("progress", Json),
    Column("error", Json),
    Column("revision", Text),
    Column("checkpoint", Json),
    Column("tokenizer", Text),
    Column("artifact_reference", Text, index=True),
    Column("artifact", Json),
    Column("adapter_reference", Text, index=True),
    Column("planned_service", Json),
    Column("gpus", Integer, nullable=False),
    Column("queued_at", Double),
    Column("service_reference", Text, index=True),
    Column("service_attempt", Integer),
    Column("gpu_seconds", Double, nullable=False, server_default="0"),
    Column("health", Json),
    # Copies from the request and the reports, by which the leaderboard sorts.
    Column("model_name", Text),
    Column("median_latency", Double),
    Column("safety_score", Double),
    Column("teardown_reason", Text),
    Column("by_admin", Boolean, nullable=False, server_default=text("true")),
    Column("request_digest", Text),
    # Copies from the request, which the reconciler reads several times a second.
    Column("min_replicas", Integer, nullable=False, server_default="0"),
    Column("max_replicas", Integer),
    # The selection that made it, until it wins. So long it meets no users.
    Column("selection_id", Text),
    UniqueConstraint("model_repo", "version"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("submission_id", ForeignKey(submissions.c.id), nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("deployed", Boolean, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("submission_id", ForeignKey(submissions.c.id), nullable=False, index=True),
    Column("time", Double, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("kind", Text, nullable=False, server_default="status"),
)

logs = Table(
    "logs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("submission_id", ForeignKey(submissions.c.id), nullable=False, index=True),
    Column("time", Double, nullable=False),
    Column("text", Text, nullable=False),
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("uri", Text, primary_key=True),
    Column("store", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("complete", Boolean, nullable=False),
    Column("lease_owner", Text),
    Column("lease_expires_at", Double),
    UniqueConstraint("store", "key"),
)

services = Table(
    "services",
    metadata,
    Column("name", Text, primary_key=True),
    Column("attempt", Integer, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("definition", Json, nullable=False),
    Column("artifact_uri", Text, nullable=False),
    Column("engine", Text, nullable=False),
    Column("context_tokens", Integer, nullable=False),
    Column("max_adapter_rank", Integer, nullable=False),
    Column("gpus", Integer, nullable=False),
    Column("endpoint", Text),
    Column("created_at", Double, nullable=False),
    Column("settled_at", Double, nullable=False),
    Column("left_at", Double, nullable=False),
    Column("lease_owner", Text),
    Column("lease_expires_at", Double),
    Column("replica_gpus", Integer, nullable=False, server_default="0"),
    Column("usual_replicas", Integer, nullable=False, server_default="1"),
    Column("replicas", Integer, nullable=False, server_default="1"),
    Column("held_replicas", Integer, nullable=False, server_default="1"),
    Column("phase", Text, nullable=False, server_default="awake"),
    Column("phase_at", Double, nullable=False, server_default="0"),
    Column("addresses", Json),
    Column("fault", Json),
    Column("wake_seconds", Double),
    Column("used_at", Double, nullable=False, server_default="0"),
    Column("failed_at", Double, nullable=False, server_default="0"),
    Column("busy_seconds", Double, nullable=False, server_default="0"),
    Column("waiting_since", Double),
    Column("sleep_asked_at", Double, nullable=False, server_default="0"),
    Index("ix_services_held", "held_replicas"),
)

# The requests that each process has open on a service. A row expires if its process is killed.
demand = Table(
    "demand",
    metadata,
    Column("source", Text, primary_key=True),
    Column("service", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("requests", Integer, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# `holder` is a submission, or a reward model's service. `day` counts from 1970, in UTC.
gpu_days = Table(
    "gpu_days",
    metadata,
    Column("holder", Text, primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("seconds", Double, nullable=False),
    Column("busy_seconds", Double, nullable=False),
)

# How many calls each model has answered and failed lately.
outcomes = Table(
    "outcomes",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("submission_id", Text, nullable=False),
    Column("time", Double, nullable=False, index=True),
    Column("answered", Integer, nullable=False),
    Column("failed", Integer, nullable=False),
)

tokenizers = Table(
    "tokenizers",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("definition", LargeBinary, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("role", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
    Column("expires_at", Double),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("token_digest", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
)

blend_members = Table(
    "blend_members",
    metadata,
    Column("member_id", ForeignKey(submissions.c.id), primary_key=True),
    Column("blend_id", ForeignKey(submissions.c.id), primary_key=True),
)

# `day` counts from 1970, in UTC.
endpoint_days = Table(
    "endpoint_days",
    metadata,
    Column("endpoint", Text, primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("requests", BigInteger, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("submission_id", ForeignKey(submissions.c.id), nullable=False),
    Column("candidate", ForeignKey(submissions.c.id)),
    Column("share", Double),
    Column("earlier", Json, nullable=False),
    Column("previous_until", Double, nullable=False),
    Column("moved_at", Double, nullable=False),
)

alias_moves = Table(
    "alias_moves",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("alias", Text, nullable=False, index=True),
    Column("time", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("by", Text, nullable=False),
    Column("reason", Text),
    Column("submission_id", Text),
    Column("candidate", Text),
    Column("share", Double),
)

usage = Table(
    "usage",
    metadata,
    Column("submission_id", ForeignKey(submissions.c.id), primary_key=True),
    Column("caller", Text, primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("tokens_in", BigInteger, nullable=False),
    Column("tokens_out", BigInteger, nullable=False),
)

# A name in one trial. A redeploy starts the next, and an imported name need be no submission's.
players = Table(
    "players",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("trial", Integer, nullable=False),
    UniqueConstraint("name", "trial"),
)

batches = Table(
    "batches",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    # What a vote must have in common with the others to join it. Null once it takes no more.
    Column("key", Text, unique=True),
    Column("source", Text, nullable=False),
    Column("voter", Text, nullable=False),
    Column("label", Text),
    Column("time", Double, nullable=False),
    Column("public", Boolean, nullable=False),
    Column("voided", Boolean, nullable=False),
    # How often it has been voided or restored.
    Column("changes", Integer, nullable=False),
    Column("changed_by", Text),
    Column("changed_at", Double),
)

_HAS_TEXT = text("text IS NOT NULL")
battles = Table(
    "battles",
    metadata,
    Column("id", Serial, primary_key=True),
    # What a voter names the battle by. An imported one has none.
    Column("key", Text, unique=True),
    Column("time", Double, nullable=False),
    Column("a", ForeignKey(players.c.id), nullable=False),
    Column("b", ForeignKey(players.c.id), nullable=False),
    Column("winner", Text),
    Column("source", Text),
    Column("voter", Text),
    # It is in the totals, unless its batch is void.
    Column("counted", Boolean, nullable=False),
    Column("batch", ForeignKey(batches.c.id), index=True),
    Column("category", Text),
    Column("reason", Text),
    # The conversation and the replies, for as long as they are kept.
    Column("text", Json),
    Column("text_expires_at", Double),
    Index("ix_battles_text", "id", sqlite_where=_HAS_TEXT, postgresql_where=_HAS_TEXT),
)

# `pairs` and `vote_sources` are totals of the counted battles, kept in each vote's transaction.
pairs = Table(
    "pairs",
    metadata,
    Column("a", ForeignKey(players.c.id), primary_key=True),
    Column("b", ForeignKey(players.c.id), primary_key=True),
    Column("source", Text, primary_key=True),
    Column("wins", BigInteger, nullable=False),
    Column("losses", BigInteger, nullable=False),
    Column("ties", BigInteger, nullable=False),
)

vote_sources = Table(
    "vote_sources",
    metadata,
    Column("player", ForeignKey(players.c.id), primary_key=True),
    Column("source", Text, primary_key=True),
    Column("battles", BigInteger, nullable=False),
)

imports = Table(
    "imports",
    metadata,
    # Of the whole file's rows, in order and in reverse. Its batch has only those that were new.
    Column("digest", Text, primary_key=True),
    Column("reverse_digest", Text),
    Column("length", BigInteger),
    Column("time", Double, nullable=False),
    Column("batch", ForeignKey(batches.c.id)),
)

sets = Table(
    "sets",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    # Null while its rows are being written.
    Column("version", Integer),
    Column("owner", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("digest", Text),
    Column("contents", Json),
    Column("expires_at", Double),
    UniqueConstraint("name", "version"),
)

set_rows = Table(
    "set_rows",
    metadata,
    Column("set_id", Integer, primary_key=True),
    Column("number", Integer, primary_key=True),
    # Digests: of the row without its category, and of only what a model is asked.
    Column("key", Text, nullable=False),
    Column("question", Text, nullable=False),
    Column("category", Text, nullable=False),
    Column("example", Json, nullable=False),
    Index("ix_set_rows_key", "set_id", "key", "number"),
)

replies = Table(
    "replies",
    metadata,
    Column("submission_id", Text, primary_key=True),
    Column("greedy", Boolean, primary_key=True),
    Column("question", Text, primary_key=True),
    Column("texts", Json, nullable=False),
    Column("is_cut_off", Boolean, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

evaluations = Table(
    "evaluations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run_id", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False, index=True),
    Column("time", Double, nullable=False),
    Column("set_id", Integer),
    Column("selection_id", Text),
    Column("document", Json, nullable=False),
    # The document's fields that hold a team's own words, until they expire.
    Column("texts", Json),
    Column("texts_expire_at", Double, nullable=False),
    Column("key_half", LargeBinary),
)

evaluation_models = Table(
    "evaluation_models",
    metadata,
    Column("submission_id", Text, primary_key=True),
    Column("evaluation_id", Text, primary_key=True),
)

# `rival_id` is empty where a reply is graded alone, or compared with the row's `expected`.
marks = Table(
    "marks",
    metadata,
    Column("evaluation_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("submission_id", Text, primary_key=True),
    Column("rival_id", Text, primary_key=True),
    # Of all that a judge's verdict rests on, so that another evaluation can use it again.
    Column("key", Text, index=True),
    Column("grade", Text),
    Column("rival_grade", Text),
    Column("outcome", Text),
    Column("reason", Text, nullable=False),
    Column("margin", Double, nullable=False),
    Column("is_identical", Boolean, nullable=False),
)

selections = Table(
    "selections",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run_id", Text, nullable=False, unique=True),
    Column("status", Text, nullable=False, index=True),
    Column("time", Double, nullable=False),
    Column("set_id", Integer, nullable=False),
    Column("max_gpus", Integer),
    Column("document", Json, nullable=False),
)

ratings = Table(
    "ratings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("rating", Double, nullable=False),
    Column("num_battles", BigInteger, nullable=False),
)

rating_history = Table(
    "rating_history",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("time", Double, nullable=False),
    Column("rating", Double, nullable=False),
    Column("low", Double, nullable=False),
    Column("high", Double, nullable=False),
    Column("num_battles", BigInteger, nullable=False),
)

sweeps = Table(
    "sweeps",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("plan", Json, nullable=False),
)

reports = Table(
    "reports",
    metadata,
    Column("submission_id", ForeignKey(submissions.c.id), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("run_id", Text, nullable=False),
    Column("held_until", Double),
    Column("interrupted_at", Double),
    Column("progress", Json),
    Column("state", Text),
    Column("result", Json),
)
