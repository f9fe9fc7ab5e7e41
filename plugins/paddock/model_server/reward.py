"""A reward model's server: `python -m paddock.model_server.reward MODEL HOST PORT`."""

import sys
import threading
from typing import Any

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from paddock.errors import PaddockError, PermanentError
from paddock.model_server.classifier import Classifier
from paddock.prompts.conversation import Conversation, Message
from paddock.settings import Settings

# The most of a conversation that is read. The classifier's own limit cuts it further.
_CONTEXT_MESSAGES, _CONTEXT_CHARACTERS = 20, 8000


class _Replies(BaseModel):
    conversation: Conversation
    replies: list[str]


def _encode(classifier: Classifier, conversation: Conversation, reply: str) -> dict[str, Any]:
    history = conversation.chat_history[-_CONTEXT_MESSAGES:]
    if classifier.tokenizer.chat_template:
        history = [*history, Message(sender="bot", message=reply)]
        exchange = conversation.model_copy(update={"chat_history": history})
        return {"input_ids": classifier.chat_ids(exchange)}
    context = "\n".join(message.message for message in history) or conversation.prompt
    return dict(
        classifier.tokenizer(
            context[-_CONTEXT_CHARACTERS:],
            reply or " ",
            truncation=True,
            max_length=classifier.max_length,
            split_special_tokens=True,
        )
    )


def create_app(name: str) -> FastAPI:
    app, classifier, turn = (
        FastAPI(openapi_url=None),
        Classifier(name, Settings()),
        threading.Lock(),
    )
    if len(classifier.labels) > 2:
        raise PermanentError(
            f"{name} has {len(classifier.labels)} labels, and is no reward model.",
            "Use a classifier with one output, or with two of which the second is better.",
        )

    @app.get("/health")
    async def health() -> None:
        pass

    @app.post("/v1/rewards")
    def rewards(asked: _Replies) -> dict[str, list[float]]:
        with turn:
            encodings = [_encode(classifier, asked.conversation, each) for each in asked.replies]
            logits = classifier.logits(encodings)
        return {"scores": [row[-1] - row[0] if len(row) == 2 else row[0] for row in logits]}

    return app


if __name__ == "__main__":
    model, host, port = sys.argv[1:]
    try:
        uvicorn.run(create_app(model), host=host, port=int(port), access_log=False)
    except PaddockError as error:
        sys.exit(f"Error: {error.with_hint}")
