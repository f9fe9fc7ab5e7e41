"""`paddock doctor`."""

from dataclasses import asdict

import typer

from paddock.cli.output import JsonFlag, out, print_json
from paddock.settings import load_settings

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


def doctor(as_json: JsonFlag = False) -> None:
    """Check what Paddock depends on, and say how to fix each fault."""
    from paddock.cli.doctor import cluster, services
    from paddock.installation import Installation

    installation = Installation(load_settings())
    parts = [services, cluster] if installation.settings.platform == "kubernetes" else [services]
    findings = []
    for part in parts:
        for finding in part.examine(installation):
            findings.append(finding)
            if not as_json:
                out.print(f"{finding.status:9}", style=_STYLES[finding.status], end="")
                out.print(f"{finding.name:13}{finding.detail}")
                if finding.fix:
                    out.print(f"{'':22}{finding.fix}")
    is_well = all(finding.status != "failed" for finding in findings)
    if as_json:
        print_json({"ok": is_well, "checks": list(map(asdict, findings))})
    raise typer.Exit(0 if is_well else 1)
