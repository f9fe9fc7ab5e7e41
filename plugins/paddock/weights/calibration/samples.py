"""Conversations as token ids, in the model's own prompt format."""

import tempfile
from pathlib import Path

from paddock.prompts.conversation import Conversation, CuttableConversation
from paddock.prompts.formatter import Formatter
from paddock.prompts.tokenizer import ChatTokenizer, TokenizerDefinition
from paddock.store.folder import FolderLocation
from paddock.store.stream import copy_job, stream
from paddock.submission.request import Request
from paddock.weights.checkpoint.architecture import context_length
from paddock.weights.checkpoint.read import Checkpoint

MOST_TOKENS = 2048


def tokenize(conversations: list[Conversation], checkpoint: Checkpoint) -> list[list[int]]:
    """Submissions with other formatters share the artifact, so none of theirs is used."""
    with tempfile.TemporaryDirectory(prefix="paddock-") as name:
        files = checkpoint.companions.values()
        stream([copy_job(*entry) for entry in files], FolderLocation(Path(name)))
        tokenizer = ChatTokenizer(TokenizerDefinition.read(Path(name)))
    tokens = min(context_length(checkpoint.config) or MOST_TOKENS, MOST_TOKENS)
    request = {"model_repo": "any/model", "generation_params": {"max_input_tokens": tokens}}
    formatter = Formatter(Request.parse(request), tokenizer)
    return [formatter.format(CuttableConversation(**dict(each))).ids for each in conversations]


def estimate_tokens(conversations: list[Conversation]) -> int:
    """On the high side, at three characters to a token."""
    return sum(min(len(each.model_dump_json()) // 3, MOST_TOKENS) for each in conversations)
