"""The database that holds the truth about every submission."""

import os
from functools import cache

from paddock.ledger.aliases import Aliases
from paddock.ledger.artifacts import Artifacts
from paddock.ledger.batches import Batches
from paddock.ledger.battles import Battles
from paddock.ledger.database import Database, ledger_url
from paddock.ledger.demand import Demand
from paddock.ledger.evaluations import Evaluations
from paddock.ledger.logs import Logs
from paddock.ledger.marks import Marks
from paddock.ledger.ratings import Ratings
from paddock.ledger.replicas import Replicas
from paddock.ledger.reports import Reports
from paddock.ledger.runs import Runs
from paddock.ledger.selections import Selections
from paddock.ledger.services import Services
from paddock.ledger.sets import Sets
from paddock.ledger.submissions import Submissions
from paddock.ledger.sweeps import Sweeps
from paddock.ledger.tokenizers import Tokenizers
from paddock.ledger.tokens import Tokens
from paddock.ledger.usage import Usage
from paddock.ledger.votes import Votes
from paddock.settings import Settings


class Ledger:
    def __init__(self, url: str, webhook_url: str | None = None) -> None:
        self.database = database = Database(url, webhook_url)
        self.installation = database.installation
        self.submissions = Submissions(database)
        self.runs = Runs(database)
        self.artifacts = Artifacts(database)
        self.services = Services(database)
        self.replicas = Replicas(database)
        self.demand = Demand(database)
        self.aliases = Aliases(database)
        self.usage = Usage(database)
        self.tokenizers = Tokenizers(database)
        self.logs = Logs(database)
        self.tokens = Tokens(database)
        self.battles = Battles(database)
        self.batches = Batches(database)
        self.votes = Votes(database)
        self.sets = Sets(database)
        self.evaluations = Evaluations(database)
        self.marks = Marks(database)
        self.selections = Selections(database)
        self.ratings = Ratings(database)
        self.sweeps = Sweeps(database)
        self.reports = Reports(database)

    def report_failure(self, submission_id: str, text: str) -> None:
        """Post a failure that changes no status to the webhook."""
        status = self.submissions.get(submission_id).status
        self.database.webhook.post(submission_id, status, f"{submission_id}: {text}")


def open_ledger(settings: Settings) -> Ledger:
    """The ledger, created or upgraded if need be."""
    hook = settings.webhook_url
    return _open(ledger_url(settings), hook.get_secret_value() if hook else None, os.getpid())


@cache
def _open(url: str, webhook_url: str | None, pid: int) -> Ledger:
    """Keyed by `pid`, because a forked process must not share its parent's connections."""
    return Ledger(url, webhook_url)
