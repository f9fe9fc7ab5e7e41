"""A gate's report, which is also all of its state."""

from typing import Literal

from pydantic import BaseModel

from paddock.arena.gate import GATE_ERROR_RATE, WORTHWHILE_SHARE, is_better, is_no_better
from paddock.ledger.state import Json

GateResult = Literal["waiting", "running", "passed", "failed", "undecided"]
Outcome = Literal["wins", "losses", "ties"]
_WORST = 5
_EXCERPT = 2000
_MAX_ERRORS = 5
_MAX_SKIPPED_IN_A_ROW = 8


class Score(BaseModel):
    wins: int = 0
    losses: int = 0
    ties: int = 0

    def add(self, outcome: Outcome) -> None:
        setattr(self, outcome, getattr(self, outcome) + 1)


class Loss(BaseModel):
    category: str
    # The user's last message.
    question: str
    expected: str
    # To the judge, these are A and B. Null if the candidate gave none.
    reply: str | None
    rival_reply: str
    reason: str
    margin: float


class GateReport(Score):
    gate_id: str
    submission_id: str
    # The rival's id, and the name by which it was asked for.
    against: str
    against_name: str
    judge: str
    rubric: str | None
    started_by: str
    time: str
    result: GateResult = "waiting"
    reason: str = ""
    checks: dict[str, str] = {}
    batch: str | None = None
    # In the file, asked so far, and asked without a result.
    conversations: int
    asked: int = 0
    skipped: int = 0
    skipped_in_a_row: int = 0
    categories: dict[str, Score] = {}
    worst_losses: list[Loss] = []
    errors: list[str] = []

    @property
    def is_over(self) -> bool:
        return self.result not in ("waiting", "running")

    def for_others(self) -> "GateReport":
        """Without the team's own texts."""
        return self.model_copy(update={"rubric": None, "worst_losses": [], "errors": []})

    def count(self, outcome: Outcome, category: str) -> None:
        self.asked, self.skipped_in_a_row = self.asked + 1, 0
        self.add(outcome)
        self.categories.setdefault(category, Score()).add(outcome)

    def skip(self, error: str) -> None:
        self.asked, self.skipped = self.asked + 1, self.skipped + 1
        self.skipped_in_a_row += 1
        self.errors = [*(each for each in self.errors if each != error), error][-_MAX_ERRORS:]

    def note_loss(self, fields: Json) -> None:
        cut = {
            name: f"{value[:_EXCERPT]}…" if isinstance(value, str) and value[_EXCERPT:] else value
            for name, value in fields.items()
        }
        losses = [*self.worst_losses, Loss(**cut)]
        losses.sort(key=lambda loss: (loss.reply is not None, -loss.margin))
        self.worst_losses = losses[:_WORST]

    def conclude(self, result: GateResult, reason: str) -> None:
        self.result, self.reason = result, reason

    def weigh(self) -> None:
        """End the gate if the answer is clear, or if no more can be learnt."""
        score = f"It won {self.wins}, lost {self.losses} and tied {self.ties}"
        sure = f"with {1 - GATE_ERROR_RATE:.0%} confidence"
        if is_better(self.wins, self.losses):
            self.conclude("passed", f"{score}: it is better, {sure}.")
        elif is_no_better(self.wins, self.losses):
            share = f"under {WORTHWHILE_SHARE:.0%} of decisive battles"
            self.conclude("failed", f"{score}: it is no better, as it wins {share}, {sure}.")
        elif self.skipped_in_a_row >= min(_MAX_SKIPPED_IN_A_ROW, self.conversations):
            self.conclude("undecided", f"{score}, and then battles kept failing.")
        elif self.asked >= self.conversations:
            self.conclude("undecided", f"{score}, and the file ended before the answer was clear.")
        else:
            self.conclude("running", f"{score} so far.")
