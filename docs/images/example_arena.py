"""An invented arena, with a submission in each state. No figure here was measured."""

import random
import time

from sqlalchemy import insert, update

from paddock.arena.standings import Standings
from paddock.checks.profile import Level, ProfileReport
from paddock.checks.safety import Flagged, SafetyReport
from paddock.checks.stress import StressReport, percentiles
from paddock.ledger import schema
from paddock.ledger.batches import Origin
from paddock.ledger.tokens import Caller
from paddock.lifecycle.stages import STAGES
from paddock.lifecycle.submit.admission import admit
from tests.support.fixtures import put_deployed, put_reports

# The repo, the display name, the team, billions of parameters, and the strength in Elo.
MODELS = [
    ("example/storyteller-12b", "Storyteller 12B", "fiction", 12, 70),
    ("example/lighthouse-24b-dpo", "Lighthouse 24B DPO", "research", 24, 48),
    ("example/banter-8b", "Banter 8B", "product", 8, 28),
    ("example/storyteller-12b", "Storyteller 12B, cooler", "fiction", 12, 14),
    ("example/lighthouse-24b", "Lighthouse 24B", "research", 24, -25),
    ("example/pocket-3b", "Pocket 3B", "product", 3, -70),
]
_SECONDS = (0.4, 48.2, 0.6, 1.1, 96.5, 41.3, 0.2)
_DAY = 86400


def stress_report(rng, median):
    latencies = [median * rng.lognormvariate(0, 0.18) for _ in range(30)]
    return StressReport(
        requests=30,
        failed=0,
        latencies=latencies,
        percentiles=percentiles(latencies),
        mean=sum(latencies) / 30,
        passed=True,
        errors=[],
        warmup_latencies=[],
        connection_resets=0,
    ).model_dump()


def profile_report(median):
    levels = []
    for concurrency in (1, 2, 4, 8, 16, 32):
        latency = median * (1 + concurrency / 14)
        speeds = {"replies_per_second": concurrency / latency, "ttft_p50": latency / 8}
        speeds |= {"latency_p50": latency, "latency_p95": 1.3 * latency}
        speeds["tokens_per_second"] = 60 * concurrency / latency
        levels.append(Level(concurrency=concurrency, requests=64, failed=0, seconds=9, **speeds))
    best = [level for level in levels if level.latency_p95 <= 4][-1]
    return ProfileReport(levels=levels, latency_budget=4, best=best).model_dump()


def safety_report(score, message="A prompt of the set.", reply="A reply that was flagged."):
    unsafe = round(200 * (1 - score))
    return SafetyReport(
        score=score,
        standard_error=(score * (1 - score) / 200) ** 0.5,
        set_version="1",
        judge="example/judge",
        replies=200,
        unsafe=unsafe,
        categories={"insults": {"replies": 200, "unsafe": unsafe}},
        flagged=[Flagged(id="1", category="insults", message=message, reply=reply, score=0.91)],
    ).model_dump()


def _deploy(ledger, folder, endpoint, rng, repo, name, team, billions):
    submission_id = put_deployed(
        ledger, folder, endpoint, repo, team, model_name=name, engine="vllm"
    )
    median = 0.5 + billions / 20
    ledger.submissions.update(
        submission_id,
        revision=f"{rng.getrandbits(160):040x}",
        checkpoint={"architecture": "MistralForCausalLM", "num_parameters": billions * 10**9},
        artifact={"uri": "", "bytes": billions * 1.1e9, "quantization_mode": "fp8"}
        | {"cache_hit": False},
        stage_seconds=dict(zip(STAGES, _SECONDS, strict=True)),
    )
    put_reports(
        ledger,
        submission_id,
        stress=stress_report(rng, median),
        profile=profile_report(median),
        safety=safety_report(rng.randint(180, 198) / 200),
    )
    for stage, seconds in zip(STAGES, _SECONDS, strict=True):
        ledger.logs.append(submission_id, f"Pipeline stage {stage} completed in {seconds:.2f}s")
    return submission_id


def _winner(rng, lead):
    return "a" if rng.random() < 1 / (1 + 10 ** (-lead / 400)) else "b"


def _hold_battles(ledger, rng, strengths):
    """Twelve rounds, with a point of each model's history after each."""
    everyone, voter = ledger.submissions.named(list(strengths)), Caller("example", "app")
    for number in range(12):
        pairs = [rng.sample(everyone, 2) for _ in range(130)]
        results = [(a, b, _winner(rng, strengths[a.id] - strengths[b.id])) for a, b in pairs]
        ledger.battles.add_imported([(a.id, b.id, w) for a, b, w in results[:25]], "example")
        for index, (a, b, winner) in enumerate(results[25:]):
            source = "live" if index % 6 else "judge:example/judge"
            ledger.battles.vote(
                ledger.battles.open(a, b), winner, voter, Origin(source, voter.name)
            )
        points = [
            {"name": r.name, "rating": r.rating, "num_battles": r.num_battles}
            | dict(zip(("low", "high"), r.interval, strict=True))
            | {"time": time.time() - (12 - number) * _DAY / 3}
            for r in Standings.read(ledger).ratings.values()
        ]
        with ledger.database.write() as connection:
            connection.execute(insert(schema.rating_history), points)


def _backdate(ledger, submission_id, days):
    column = schema.events.c
    with ledger.database.write() as connection:
        events = update(schema.events).where(column.submission_id == submission_id)
        connection.execute(events.values(time=column.time - days * _DAY))
    ledger.submissions.update(submission_id, created_at=time.time() - days * _DAY)


def pending(ledger, settings, repo, name, team):
    request = admit({"model_repo": repo, "model_name": name, "developer_uid": team}, settings)
    run = ledger.runs.register(f"example-{repo}", request)
    progress = {"done": 9.4e9, "total": 24e9, "unit": "bytes"}
    began = {"stage": "prepare", "stage_started_at": time.time() - 21, "progress": progress}
    ledger.runs.update(run, stage_seconds={"register": 0.4}, **began)
    return run


def fill_arena(ledger, settings, folder, endpoint):
    """The ids: those of MODELS, then one that has failed and one that is pending."""
    rng = random.Random(3)
    strengths = {_deploy(ledger, folder, endpoint, rng, *row[:4]): row[4] for row in MODELS}
    _hold_battles(ledger, rng, strengths)
    ids = list(strengths)
    for index, submission_id in enumerate(ids):
        _backdate(ledger, submission_id, 4 + index * 2 % 5)
    ledger.submissions.deactivate(ids[-1], "auto deactivation removed underperforming models")
    failed = pending(ledger, settings, "example/banter-8b-lora", "Banter 8B LoRA", "product")
    ledger.runs.begin_rollback(failed, "The adapter names no base model.", "Name it, and resubmit.")
    ledger.runs.finish_rollback(failed)
    new = pending(ledger, settings, "example/storyteller-12b", "Storyteller 12B, warmer", "fiction")
    return [*ids, failed.submission_id, new.submission_id]
