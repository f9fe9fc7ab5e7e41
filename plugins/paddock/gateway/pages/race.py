"""How the deployed models stand: the champion, the cut, and each one's verdict."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends

from paddock.arena.retirement import Verdict
from paddock.gateway.state import Current


@dataclass(frozen=True)
class Race:
    champion: str | None
    # The rating of the model in the last safe place.
    cut: float | None
    cut_group: int | None
    verdicts: dict[str, Verdict]
    # Those whose server does not answer.
    down: set[str]


def _read(gateway: Current) -> Race:
    board = gateway.board
    judgement = board.judgement()
    cut = board.ranking().fields(judgement.cut) if judgement.cut else {}
    return Race(
        champion=next(iter(board.champions()), None),
        cut=cut.get("celo_rating"),
        cut_group=cut.get("celo_group"),
        verdicts={verdict.name: verdict for verdict in judgement.verdicts},
        down=gateway.down(),
    )


# Name it after the caller among a route's parameters, since they are resolved in order.
CurrentRace = Annotated[Race, Depends(_read)]
