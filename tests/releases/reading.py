import json

from paddock.arena.standings import Standings
from paddock.ledger.record import build_record
from paddock.lifecycle.sweep.plan import SweepPlan
from paddock.prompts.conversation import Conversation
from paddock.prompts.formatter import Formatter
from paddock.prompts.tokenizer import ChatTokenizer, TokenizerDefinition
from paddock.settings import Settings
from tests.support.stack import HELLO


def contents(ledger):
    """All that a user can get out of a ledger, as JSON."""
    settings, standings, found = Settings(), Standings.read(ledger), {}
    for each in ledger.submissions.where():
        events = ledger.submissions.events([each.id])[each.id]
        found[each.id] = {
            "record": build_record(each, events, settings).model_dump(mode="json"),
            "log": [line.text for line in ledger.logs.read(each.id)],
            "history": [point.num_battles for _, point in ledger.ratings.history(each.id)],
        }
        if each.service:
            # It grows for as long as the service is held.
            del found[each.id]["record"]["gpu_hours"]
        if each.status == "deployed":
            definition = TokenizerDefinition.unpack(ledger.tokenizers.get(each.tokenizer))
            formatter = Formatter(each.request, ChatTokenizer(definition))
            found[each.id]["prompt"] = formatter.format(Conversation.parse(HELLO)).text
    everything = {
        "submissions": found,
        "wins": {name: rating.num_wins for name, rating in standings.ratings.items()},
        "sources": standings.sources,
        "artifacts": [artifact.uri for artifact in ledger.artifacts.all()],
        "sets": {each.name: each.rows for each in ledger.sets.latest()},
        "tokens": [vars(caller) for caller in ledger.tokens.all()],
        "sweep": SweepPlan.model_validate(ledger.sweeps.get("sweep")).model_dump(mode="json"),
    }
    return json.loads(json.dumps(everything))
