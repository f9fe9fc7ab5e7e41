"""The `paddock` command. Commands import what they need when they run, so `--help` is quick."""

import io
import os
import sys
from collections.abc import Callable

import typer

from paddock.cli import fetch, prepare
from paddock.cli.output import err, show_logs
from paddock.errors import InputError, PaddockError
from paddock.redaction import redact


def _make_app(wanted: list[str]) -> typer.Typer:
    app = typer.Typer(
        help="Quantize, deploy, check, rank and retire chat models.",
        callback=_set_up,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.add_typer(fetch.cache_app, name="cache", hidden=True)
    # Every start of a model waits for some of these, so they load no other command.
    if wanted in (["fetch"], ["cache"]):
        app.command()(fetch.fetch)
    elif wanted == ["prepare"]:
        app.command()(prepare.prepare)
    else:
        _add_commands(app)
    return app


def _add_commands(app: typer.Typer) -> None:
    from paddock.cli import (
        aliases,
        arena,
        backup,
        battles,
        chat,
        classify,
        compare,
        demo,
        doctor,
        evaluations,
        inspect,
        migrate,
        rate,
        render,
        requests,
        selections,
        serve,
        services,
        sets,
        stress,
        submissions,
        takedown,
        tokens,
    )
    from paddock.cli.stack import commands as stack

    panels: dict[str, list[Callable[..., None]]] = {
        "The local stack": [demo.demo, stack.up, stack.down, stack.status, doctor.doctor],
        "Through the gateway": [
            submissions.submit,
            submissions.resubmit,
            submissions.show,
            submissions.list_,
            submissions.logs,
            submissions.tag,
            services.services,
            services.sleep,
            services.wake,
            services.scale,
            services.gpu_hours,
            chat.chat,
            takedown.deactivate,
            submissions.redeploy,
            takedown.teardown,
            arena.leaderboard,
            arena.pin,
            arena.unpin,
            arena.sweep,
        ],
        "Choosing what ships": [
            compare.compare,
            evaluations.evaluate,
            evaluations.gate,
            selections.select,
            aliases.promote,
            aliases.rollback,
            aliases.aliases,
            aliases.unalias,
        ],
        "Without a stack": [
            requests.check,
            render.render,
            requests.prompt,
            inspect.inspect,
            prepare.prepare,
            fetch.fetch,
            stress.stress,
            rate.rate,
            classify.classify,
        ],
        "Servers": [stack.gateway, services.reconciler, serve.serve],
        "The ledger": [backup.backup, backup.restore, migrate.migrate],
    }
    for panel, commands in panels.items():
        for command in commands:
            app.command(command.__name__.rstrip("_").replace("_", "-"), rich_help_panel=panel)(
                command
            )
    groups = {"sets": sets.app, "evaluations": evaluations.app, "selections": selections.app}
    for name, group in groups.items():
        app.add_typer(group, name=name, rich_help_panel="Choosing what ships")
    app.add_typer(battles.app, name="battles", rich_help_panel="Through the gateway")
    app.add_typer(tokens.app, name="token", rich_help_panel="Through the gateway")


def _set_up() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    show_logs()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _make_app(sys.argv[1:2])(prog_name="paddock")
    except PaddockError as error:
        err.print(f"Error: {redact(error.message)}", style="red")
        if error.hint:
            err.print(error.hint)
        sys.exit(2 if isinstance(error, InputError) else 1)
