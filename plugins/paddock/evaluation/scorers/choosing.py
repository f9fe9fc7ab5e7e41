"""Which scorer a set gets, whether a caller may use it, and how it is opened."""

from collections.abc import Iterable

from paddock.errors import ForbiddenError
from paddock.evaluation.request import Scoring
from paddock.evaluation.scorers.assertions import AssertionScorer
from paddock.evaluation.scorers.judge import JudgeScorer
from paddock.evaluation.scorers.reward import RewardScorer
from paddock.evaluation.scorers.scorer import Scorer
from paddock.ledger.evaluations import ASSERTIONS
from paddock.ledger.sets import SetContents
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Target
from paddock.responders.opening import Responders
from paddock.responders.provider import Provider
from paddock.responders.reward import used_reward_model
from paddock.settings import Settings
from paddock.submission.request import RepoName, Request
from paddock.submission.schema import Document, FieldError


class _RewardName(Document):
    judge: RepoName


def _default(wanted: Scoring, rows: SetContents, pickers: set[str], settings: Settings) -> str:
    """Raises with what keeps each scorer from being chosen."""
    if wanted.rubric or rows.with_rubric:
        raise LookupError("only a judge can read a rubric")
    if rows.with_answer == rows.rows:
        return ASSERTIONS
    if rows.with_answer:
        lacking = f"{rows.rows - rows.with_answer} rows have no `assert` and no `expected`"
        raise LookupError(f"{lacking}, which `{ASSERTIONS}` would skip")
    if fair := [name for name in settings.reward_models if name not in pickers]:
        return fair[0]
    cause = "has only models that picked these replies" if pickers else "lists none"
    raise LookupError(f"the rows have no answers, and PADDOCK_REWARD_MODELS {cause}")


def choose_scorer(
    wanted: Scoring,
    rows: SetContents,
    models: Iterable[Request],
    settings: Settings,
    *,
    is_admin: bool,
) -> tuple[str, list[str]]:
    """Give the scorer's name, and notes on what it cannot do. A developer's must be listed."""
    pickers = set(filter(None, (used_reward_model(each, settings) for each in models)))
    listed = [*settings.endpoints, *settings.reward_models, ASSERTIONS]
    hint = f"The listed judges are: {', '.join(listed)}."
    try:
        name = wanted.judge or _default(wanted, rows, pickers, settings)
    except LookupError as cause:
        raise FieldError({"judge": f"name one, since {cause}"}, hint) from None
    if not wanted.judge_url and name not in listed and "/" not in name:
        reason = f"`{name}` is not in PADDOCK_ENDPOINTS, and is no reward model's repo"
        raise FieldError({"judge": reason}, hint)
    if not is_admin and (wanted.judge_url or name not in listed):
        message = "A developer's judge must be in PADDOCK_ENDPOINTS or PADDOCK_REWARD_MODELS."
        raise ForbiddenError(message, hint)
    if wanted.judge_url or name in settings.endpoints:
        Target.parse(wanted.judge_url or settings.endpoints[name].url, name)
        return name, ["The judge does not check the rows' assertions."] * bool(rows.with_assert)
    if wanted.rubric:
        raise FieldError({"rubric": f"{name} cannot read one"}, hint)
    if name == ASSERTIONS:
        if not rows.with_answer:
            raise FieldError({"judge": "no row has `assert` or `expected`"}, hint)
        return name, ["Assertions do not read the rows' rubrics."] * bool(rows.with_rubric)
    notes = {
        f"{name} reads no `expected`, assertion or rubric.": rows.with_answer or rows.with_rubric,
        f"{name} also picked a model's replies, so it favours those.": name in pickers,
    }
    return _RewardName.parse({"judge": name}).judge, [
        note for note, holds in notes.items() if holds
    ]


def open_scorer(
    scoring: Scoring,
    key: str | None,
    client: EngineClient,
    responders: Responders,
    settings: Settings,
) -> Scorer:
    """`scoring.judge` is a name that `choose_scorer` gave, and `key` is for its `judge_url`."""
    name = str(scoring.judge)
    if scoring.judge_url:
        return JudgeScorer(
            Provider(client, Target.parse(scoring.judge_url, name, key)), scoring.rubric
        )
    if name in settings.endpoints:
        return JudgeScorer(
            Provider(client, Target.declared(settings.endpoints[name])), scoring.rubric
        )
    return (
        AssertionScorer() if name == ASSERTIONS else RewardScorer(client, responders.reward(name))
    )
