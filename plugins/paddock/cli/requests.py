"""Commands that look at a request file without deploying it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from paddock.cli.folders import with_folders_named
from paddock.cli.output import EncodingOption, JsonFlag, err, out, print_json
from paddock.prompts.conversation import Conversation
from paddock.settings import load_settings
from paddock.submission import names
from paddock.submission.documents import read_document
from paddock.submission.request import Request

RequestFile = Annotated[Path, typer.Argument(metavar="FILE", help="A request, as JSON or YAML.")]
Version = Annotated[int, typer.Option(min=1, max=10**9, help="The version to name it as.")]


def read_request(file: Path, encoding: str | None) -> Request:
    from paddock.lifecycle.submit.admission import admit

    return admit(with_folders_named(read_document(file, encoding)), load_settings())


def check(
    file: RequestFile,
    version: Version = 1,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Validate a request, without the network."""
    import yaml

    request = read_request(file, encoding)
    submission_id = names.submission_id(request.model_repo, version)
    filled = request.model_copy(update={"model_name": request.model_name or submission_id})
    report = {
        "submission_id": submission_id,
        "service_name": names.service_name(submission_id),
        "request": filled.model_dump(mode="json"),
    }
    if as_json:
        print_json(report)
    else:
        out.print(yaml.safe_dump(report, sort_keys=False, allow_unicode=True), end="")


def prompt(
    file: RequestFile,
    conversation_file: Annotated[Path, typer.Argument(help="A conversation, as JSON or YAML.")],
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the exact text that the model would see. Only its tokenizer is downloaded."""
    from paddock.lifecycle.submit.preparing import read_tokenizer
    from paddock.prompts.formatter import Formatter
    from paddock.prompts.tokenizer import ChatTokenizer

    request = read_request(file, encoding)
    conversation = Conversation.parse(read_document(conversation_file, encoding))
    definition, context = read_tokenizer(request, request.revision, load_settings())
    request = request.for_context(context)
    result = Formatter(request, ChatTokenizer(definition)).format(conversation)
    if as_json:
        print_json({"prompt": result.text, "tokens": len(result.ids), "token_ids": result.ids})
    else:
        sys.stdout.write(result.text)
        sys.stdout.flush()
        budget = request.generation_params.max_input_tokens
        err.print(f"\n{len(result.ids)} of {budget} tokens", style="dim")
