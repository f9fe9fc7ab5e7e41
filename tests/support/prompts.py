"""Formatters over a tokenizer with one token for each byte, and chats to give them."""

from pathlib import Path

from tokenizers import Tokenizer

from paddock.prompts.conversation import Conversation
from paddock.prompts.formatter import Formatter
from paddock.prompts.tokenizer import ChatTokenizer, TokenizerDefinition
from paddock.submission.request import parse_request
from tests.support.models import write_tokenizer


def formatter(folder, style="plain", budget=1024, **params):
    params = {"max_input_tokens": budget, **params}
    request = parse_request({"model_repo": "a/b", "formatter": style, "generation_params": params})
    return Formatter(request, ChatTokenizer(TokenizerDefinition.read(Path(folder))))


def saying(*messages, **fields):
    history = [{"sender": "user", "message": message} for message in messages]
    return Conversation.parse({"chat_history": history, **fields})


def tokenizer_with(folder, template, added=(), special=()):
    path = str(write_tokenizer(folder, template) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.add_tokens(list(added))
    tokenizer.add_special_tokens(list(special))
    tokenizer.save(path)
    return folder
