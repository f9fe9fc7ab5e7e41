"""A model on any OpenAI-compatible server. We lack its tokenizer, so it is sent text."""

from dataclasses import dataclass, replace

from paddock.prompts.conversation import Conversation
from paddock.prompts.thinking import ThinkingMarks
from paddock.responders.answers import AnswerReader
from paddock.responders.clients.client import EngineClient, EngineError
from paddock.responders.clients.protocol import Completion, Target

# The server's own template may open the block, so that a reply shows only its end.
_THINKING = ThinkingMarks({"<think>": ("</think>",)})


@dataclass
class RemoteModel:
    client: EngineClient
    target: Target
    max_tokens: int
    _route: str | None = None

    async def ask(self, conversation: Conversation) -> Completion:
        """Uses completions, or chat completions on a server that has only those."""
        if self._route:
            return await self._post(self._route, conversation)
        try:
            completion = await self._post("completions", conversation)
            self._route = "completions"
        except EngineError as error:
            if error.status not in (404, 405):
                raise
            try:
                completion = await self._post("chat/completions", conversation)
            except EngineError as second:
                raise second if len(second.message) > len(error.message) else error from None
            self._route = "chat/completions"
        return completion

    async def _post(self, route: str, conversation: Conversation) -> Completion:
        turns = [(conversation.is_bot(turn), turn.message) for turn in conversation.chat_history]
        body: dict[str, object] = {"model": self.target.model, "max_tokens": self.max_tokens}
        if route == "completions":
            names = {True: conversation.bot_name, False: conversation.user_name}
            lines = [f"{names[is_bot]}: {text}" for is_bot, text in turns]
            system = f"{conversation.memory}\n{conversation.prompt}"
            body["prompt"] = "\n".join([system, *lines, f"{conversation.bot_name}:"])
        else:
            system = conversation.introduced().system_message
            messages = [("system", system)] if system else []
            messages += [("assistant" if is_bot else "user", text) for is_bot, text in turns]
            body["messages"] = [{"role": role, "content": text} for role, text in messages]
        completion = await self.client.post(self.target, route, body)
        answers = [AnswerReader(_THINKING).read(each, is_last=True) for each in completion.replies]
        return replace(completion, replies=answers)
