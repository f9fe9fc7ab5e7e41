"""`paddock serve`: the `transformers` engine, run by hand or in a container."""

from pathlib import Path
from typing import Annotated

import typer


def serve(
    model_dir: Annotated[Path, typer.Argument(help="A checkpoint, plain or quantized.")],
    name: Annotated[str, typer.Option(help="What requests give as `model`.")],
    port: Annotated[int, typer.Option(help="The port to listen on.")],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    max_model_len: Annotated[
        int | None,
        typer.Option(help="Most tokens of prompt and reply.", show_default="the model's context"),
    ] = None,
    enable_lora: Annotated[
        bool, typer.Option("--enable-lora", help="Load and unload LoRA adapters on request.")
    ] = False,
) -> None:
    """Serve a model folder with vLLM's completions API."""
    from paddock.model_server import process

    process.serve(
        model_dir,
        name=name,
        port=port,
        host=host,
        max_model_len=max_model_len,
        enable_lora=enable_lora,
    )
