"""`paddock inspect`."""

from paddock.cli.output import JsonFlag, out, print_json
from paddock.cli.prepare import (
    BaseModelOption,
    EngineOption,
    ModeOption,
    RevisionOption,
    SourceArgument,
    SubfolderOption,
    plan_typed,
)
from paddock.errors import PaddockError


def inspect(
    source: SourceArgument,
    quantization_mode: ModeOption = "auto",
    engine: EngineOption = None,
    revision: RevisionOption = None,
    subfolder: SubfolderOption = None,
    base_model: BaseModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Say what would become of a model, from its configs and headers alone."""
    from paddock.installation import Installation
    from paddock.lifecycle.submit.preparing import checkpoint_facts
    from paddock.lifecycle.submit.templating import fit_service
    from paddock.settings import load_settings
    from paddock.store.progress import human_bytes
    from paddock.submission.request import Request

    settings = load_settings()
    plan, engine = plan_typed(
        source, revision, subfolder, base_model, quantization_mode, engine, settings
    )
    # Sizing asks a request only for its engine, its mode and its lengths.
    request = Request.parse(
        {"model_repo": "any/model", "engine": engine, "quantization_mode": plan.chosen_mode}
    )
    gpus, warnings = None, list(plan.warnings)
    try:
        facts, nodes = checkpoint_facts(plan), Installation(settings).nodes()
        identity = {"submission_id": "any_1_v1", "installation": "any", "attempt": 1}
        gpus = fit_service(request, facts, "s3://any", plan.estimated_bytes, nodes, **identity).gpus
    except PaddockError as error:
        warnings.append(f"It can be prepared, but not served here. {error.with_hint}")
    report = {
        "source": plan.source,
        "commit": plan.commit,
        "subfolder": plan.subfolder,
        "base_model": plan.base_model,
        "model_architecture": plan.checkpoint.architecture,
        "model_num_parameters": plan.checkpoint.num_parameters,
        "engine": engine,
        "quantization_mode": plan.quantization_mode,
        "bytes": plan.estimated_bytes,
        "gpus": gpus,
    }
    if as_json:
        print_json({**report, "warnings": warnings})
        return
    report["model_num_parameters"] = f"{plan.checkpoint.num_parameters:,}"
    report["bytes"] = f"about {human_bytes(plan.estimated_bytes)}"
    for name, value in report.items():
        if value is not None:
            out.print(f"{name:<22}{value}")
    for warning in warnings:
        out.print(f"Warning: {warning}", style="yellow")
