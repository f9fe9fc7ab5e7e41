"""`python -m paddock.model_server`: `paddock serve` without the rest of the command line."""

import argparse
import sys
from pathlib import Path

from paddock.errors import InputError, PaddockError
from paddock.model_server.process import serve


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m paddock.model_server",
        description="Serve a model folder with vLLM's completions API.",
    )
    parser.add_argument("model_dir", type=Path, help="a checkpoint, plain or quantized")
    parser.add_argument("--name", required=True, help="what requests give as `model`")
    parser.add_argument("--port", required=True, type=int)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--max-model-len", type=int, help="most tokens of prompt and reply")
    parser.add_argument("--enable-lora", action="store_true", help="load adapters on request")
    try:
        serve(**vars(parser.parse_args()))
    except PaddockError as error:
        # One line, because whoever waits for the server reports the end of its log.
        print("Error:", *error.with_hint.split(), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


if __name__ == "__main__":
    main()
