"""Sets, evaluations and selections. Each stored gate becomes an evaluation."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_TEXT_DAYS = 30


def _keys(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, primary_key=True) for name, kind in kinds.items()]


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


def upgrade() -> None:
    text, json, whole, real = sa.Text, sa.JSON, sa.Integer, sa.Double
    op.add_column("submissions", sa.Column("selection_id", text))
    op.create_table(
        "sets",
        *_keys(id=whole),
        *_required(name=text, owner=text, time=real),
        *_optional(version=whole, digest=text, contents=json, expires_at=real),
        sa.UniqueConstraint("name", "version"),
    )
    op.create_table(
        "set_rows",
        *_keys(set_id=whole, number=whole),
        *_required(key=text, question=text, category=text, example=json),
    )
    op.create_table(
        "replies",
        *_keys(submission_id=text, greedy=sa.Boolean, question=text),
        *_required(texts=json, is_cut_off=sa.Boolean, expires_at=real),
    )
    evaluations = op.create_table(
        "evaluations",
        *_keys(id=text),
        *_required(run_id=text, kind=text, status=text, time=real, document=json),
        *_required(texts_expire_at=real),
        *_optional(set_id=whole, selection_id=text, texts=json, key_half=sa.LargeBinary),
        sa.UniqueConstraint("run_id"),
    )
    models = op.create_table("evaluation_models", *_keys(submission_id=text, evaluation_id=text))
    op.create_table(
        "marks",
        *_keys(evaluation_id=text, number=whole, submission_id=text, rival_id=text),
        *_required(reason=text, margin=real, is_identical=sa.Boolean),
        *_optional(key=text, grade=text, rival_grade=text, outcome=text),
    )
    op.create_table(
        "selections",
        *_keys(id=text),
        *_required(run_id=text, status=text, time=real, set_id=whole, document=json),
        *_optional(max_gpus=whole),
        sa.UniqueConstraint("run_id"),
    )
    op.create_index("ix_set_rows_key", "set_rows", ["set_id", "key", "number"])
    indexed = {"replies": "expires_at", "evaluations": "status", "marks": "key"}
    for table, column in (*indexed.items(), ("selections", "status")):
        op.create_index(f"ix_{table}_{column}", table, [column])
    connection = op.get_bind()
    for gate in connection.execute(
        sa.Table("gates", sa.MetaData(), autoload_with=connection).select()
    ).all():
        connection.execute(evaluations.insert().values(_evaluation(gate)))
        connection.execute(
            models.insert(), {"submission_id": gate.submission_id, "evaluation_id": gate.id}
        )
    op.drop_table("gates")


def _counts(score: dict[str, Any]) -> dict[str, Any]:
    won, lost, tied = (score[name] for name in ("wins", "losses", "ties"))
    return {
        "wins": won,
        "losses": lost,
        "ties": tied,
        "rows": won + lost + tied,
        "points": won + tied / 2,
    }


def _evaluation(gate: Any) -> dict[str, Any]:
    report = dict(gate.report)
    texts = {name: report.pop(name) for name in ("rubric", "worst_losses", "errors")}
    is_over = report["result"] not in ("waiting", "running")
    categories = {name: _counts(score) for name, score in report["categories"].items()}
    result = _counts(report) | {"submission_id": gate.submission_id, "categories": categories}
    row: dict[str, Any] = {
        "run_id": f"gate__{gate.id}",
        "kind": "gate",
        "status": "done" if is_over else "cancelled",
    }
    document = report | row | {"evaluation_id": gate.id, "submission_ids": [gate.submission_id]}
    document |= {"span": [0, report["conversations"]], "progress": 1}
    document["results"] = [result | {"skipped": report["skipped"]}]
    if not is_over:
        document |= {"result": "undecided", "reason": f"It was never finished. {report['reason']}"}
    row |= {"id": gate.id, "time": gate.time, "texts_expire_at": time.time() + _TEXT_DAYS * 86400}
    return row | {"document": document, "texts": texts}
