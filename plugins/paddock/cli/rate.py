"""`paddock rate`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from paddock.cli.battles import note_joined
from paddock.cli.output import EncodingOption, JsonFlag, err, out, print_json
from paddock.files import read_bytes
from paddock.settings import load_settings


def rate(
    file: Annotated[Path, typer.Argument(help="Battles, as CSV, JSON, Parquet or xlsx.")],
    keep: Annotated[
        int | None,
        typer.Option(min=1, help="How many top models are safe.", show_default="PADDOCK_KEEP"),
    ] = None,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Rate a file of battles, and say which models a sweep would retire."""
    from paddock.arena import rating
    from paddock.arena.battle_files import read_battles, tally_of
    from paddock.arena.names import join_spellings
    from paddock.arena.retirement import Contender, Rule, judge

    settings = load_settings()
    battles = read_battles(read_bytes(file), str(file), encoding)
    joined = join_spellings((battle.left, battle.right) for battle in battles)
    note_joined(joined)
    tally = tally_of(battles, joined)
    contenders = [
        Contender(name, trial, eligible=True, pinned=False, hours=0)
        for name, trial in zip(tally.names, tally.trials, strict=True)
    ]
    rule = Rule(
        keep or settings.keep, settings.min_battles, settings.max_battles, None, len(contenders)
    )
    verdicts = {verdict.name: verdict for verdict in judge(tally, contenders, rule).verdicts}
    models: list[dict[str, Any]] = [
        {
            "name": name,
            "rating": each.rating,
            "interval": each.interval,
            "num_battles": each.num_battles,
            "num_wins": each.num_wins,
            "retire": verdicts[name].retire,
            "reason": verdicts[name].reason,
            "place": verdicts[name].place,
            "group": each.group,
            "provisional": each.num_battles < settings.min_battles,
        }
        for name, each in rating.rate(tally).items()
    ]
    groups: dict[int, list[dict[str, Any]]] = {}
    for model in models:
        groups.setdefault(model["group"], []).append(model)
    if as_json:
        print_json({"models": models})
    else:
        for group, members in groups.items():
            out.print(_table(members, f"Group {group}" if len(groups) > 1 else None))
    if len(groups) > 1:
        err.print(f"No battle connects these {len(groups)} groups, so they are not compared.")
    if not any(model["place"] == rule.keep for model in models):
        err.print(
            f"There is no cut, so no model is retired: it takes {rule.keep} connected "
            f"model(s) with {rule.min_battles} battles each (--keep, PADDOCK_MIN_BATTLES)."
        )


def _table(models: list[dict[str, Any]], title: str | None) -> Table:
    table = Table(title=title, title_justify="left", box=None, pad_edge=False)
    table.add_column("Model", overflow="fold")
    for heading in ("Rating", "95% interval", "Battles", "Wins"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Verdict", no_wrap=True)
    for model in sorted(models, key=lambda model: model["provisional"]):
        on_trial = "provisional" if model["provisional"] else "on trial"
        table.add_row(
            model["name"],
            f"{model['rating']:.0f}",
            "{:.0f} to {:.0f}".format(*model["interval"]),
            f"{model['num_battles']:,}",
            f"{model['num_wins']:,.1f}".removesuffix(".0"),
            "retire" if model["retire"] else "safe" if model["place"] else on_trial,
        )
    return table
