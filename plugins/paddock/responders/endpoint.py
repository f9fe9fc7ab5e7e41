"""The responder of an outside model, which is asked through OpenAI's chat protocol."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, replace

from paddock.errors import PaddockError, ReplyError
from paddock.ledger.state import Submission
from paddock.ledger.usage import Usage
from paddock.prompts.chat import Chat
from paddock.prompts.conversation import Conversation, Message, Turn
from paddock.prompts.thinking import ThinkingMarks
from paddock.responders.answers import AnswerReader
from paddock.responders.clients.client import EngineClient, EngineError
from paddock.responders.clients.protocol import Completion, Json, Reply, Target, response_format
from paddock.responders.responder import AS_SUBMITTED, Overrides
from paddock.settings.endpoints import Endpoint

_DAY = 86_400
# Its tokenizer is unknown, so `max_input_tokens` is kept by this estimate.
_CHARACTERS_PER_TOKEN = 4
_TRIES, _LONGEST_WAIT = 3, 20
# Those that every provider has, with the value at which each is off.
_SAMPLING = {"temperature": None, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
_THINKING = ThinkingMarks({"<think>": ("</think>",)})
# The URLs and models that have asked for the newer name of `max_tokens`.
_renamed: set[tuple[str, str]] = set()


def _as_message(conversation: Conversation, message: Message) -> Json:
    more = dict(message.more) if isinstance(message, Turn) else {}
    if calls := more.get("tool_calls"):
        more["tool_calls"] = [call | {"function": _with_text(call["function"])} for call in calls]
    return {"role": conversation.role_of(message), "content": message.message, **more}


def _with_text(function: Json) -> Json:
    given = function["arguments"]
    return function | {"arguments": given if isinstance(given, str) else json.dumps(given)}


def _newest(conversation: Conversation, room: int) -> tuple[list[Json], bool]:
    """The messages that fit in so many characters, and whether that cut any."""
    system, history = conversation.system_message, conversation.chat_history
    kept: list[Message] = []
    shortened = system[: max(room // 2, room - sum(len(each.message) for each in history))]
    room -= len(shortened)
    was_cut = shortened != system
    for message in reversed(history):
        if len(message.message) > room:
            was_cut = True
            kept = kept or [message.model_copy(update={"message": message.message[-room:]})]
            break
        room -= len(message.message)
        kept.append(message)
    head = [{"role": "system", "content": shortened}] if shortened else []
    said = [_as_message(conversation, each) for each in reversed(kept)]
    # Many providers refuse a chat in which nobody has spoken.
    return head + (said or [{"role": "user", "content": "Begin."}]), was_cut


@dataclass(frozen=True)
class EndpointResponder:
    submission: Submission
    endpoints: Mapping[str, Endpoint]
    usage: Usage

    @property
    def answerers(self) -> list[Submission]:
        return [self.submission]

    async def _target(self) -> Target:
        """Each call counts as one request toward the day's ceiling."""
        name, now = str(self.submission.request.endpoint), time.time()
        if (endpoint := self.endpoints.get(name)) is None:
            raise ReplyError(f"{self.submission.id}: PADDOCK_ENDPOINTS no longer lists {name}.")
        try:
            key = endpoint.read_key()
        except PaddockError as error:
            raise ReplyError(f"{self.submission.id}: {error.message}", error.hint) from None
        count = await asyncio.to_thread(self.usage.count_request, name, int(now // _DAY))
        if count > (ceiling := endpoint.max_requests_per_day):
            spent = ReplyError(
                f"{self.submission.id}: {name} has had its {ceiling:,} requests of the day.",
                "It answers again at midnight UTC, or once `max_requests_per_day` is raised.",
            )
            spent.retry_after = _DAY - now % _DAY
            raise spent
        return replace(Target.parse(endpoint.url, endpoint.model, key), user=self.submission.id)

    def _plan(self, conversation: Conversation, overrides: Overrides) -> tuple[Json, Completion]:
        request = self.submission.request
        params = request.generation_params.model_copy(update=overrides.params)
        asked = conversation.introduced().after(request.system_prompt)
        messages, was_cut = _newest(asked, _CHARACTERS_PER_TOKEN * params.max_input_tokens)
        most = min(params.max_output_tokens, request.generation_params.context_tokens)
        body = {"messages": messages, "max_tokens": most}
        body |= {k: getattr(params, k) for k, off in _SAMPLING.items() if getattr(params, k) != off}
        body |= {} if overrides.seed is None else {"seed": overrides.seed}
        if overrides.schema is not None:
            body["response_format"] = response_format(overrides.schema)
        if isinstance(asked, Chat) and asked.tools:
            body |= {"tools": asked.tools} | (
                {"tool_choice": "required"} if asked.must_call else {}
            )
        ignored = [*sorted(overrides.params.keys() - {*_SAMPLING, "max_output_tokens"})]
        ignored += ["ignore_eos"] * overrides.ignore_eos
        prompt = json.dumps(messages, ensure_ascii=False)
        return body, Completion(
            [], prompt=prompt, was_cut=was_cut, ignored=(*ignored,), max_tokens=most
        )

    def _reader(self, overrides: Overrides) -> AnswerReader:
        """Providers take few stop words or none, so they are looked for here."""
        words = [*self.submission.request.generation_params.stopping_words, *overrides.stop_words]
        return AnswerReader(_THINKING, (), words)

    async def _pieces(self, client: EngineClient, body: Json) -> AsyncGenerator[Completion, None]:
        """It tries again where the provider says how, which is always before the first piece."""
        for left in reversed(range(_TRIES)):
            target = await self._target()
            sent = body | {"model": target.model}
            if is_renamed := (target.url, target.model) in _renamed:
                sent["max_completion_tokens"] = sent.pop("max_tokens")
            try:
                if not body.get("stream"):
                    yield await client.post(target, "chat/completions", sent)
                    return
                async with contextlib.aclosing(
                    client.listen(target, "chat/completions", sent)
                ) as pieces:
                    async for piece in pieces:
                        yield piece
                return
            except EngineError as error:
                wait = 1 if error.retry_after is None else error.retry_after
                if (
                    left
                    and not is_renamed
                    and error.is_refusal
                    and "max_completion_tokens" in error.message
                ):
                    _renamed.add((target.url, target.model))
                elif left and error.status == 429 and wait <= _LONGEST_WAIT:
                    await asyncio.sleep(wait)
                else:
                    raise

    async def answer(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> Completion:
        body, outline = self._plan(conversation, overrides)

        async def ask() -> Completion:
            [answer] = [piece async for piece in self._pieces(client, body)]
            return answer

        # Not every provider has `n`.
        answers = await asyncio.gather(*(ask() for _ in range(overrides.n)))
        replies = [
            replace(self._reader(overrides).read(first, is_last=True), tool_calls=first.tool_calls)
            for first in (each.replies[0] for each in answers)
        ]
        tokens = sum(each.tokens for each in answers)
        return replace(
            outline, replies=replies, tokens=tokens, prompt_tokens=answers[0].prompt_tokens
        )

    async def stream(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> AsyncGenerator[Completion, None]:
        body, outline = self._plan(conversation, overrides)
        yield outline
        if "tools" in body:
            yield await self.answer(client, conversation, overrides)
            return
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        reader, reason, counted = self._reader(overrides), None, outline
        async with contextlib.aclosing(self._pieces(client, body)) as pieces:
            async for piece in pieces:
                counted = piece if piece.tokens else counted
                for reply in piece.replies:
                    reason = reply.finish_reason or reason
                    if text := reader.read(Reply(reply.text)).text:
                        yield Completion([Reply(text)])
        rest = reader.read(Reply("", reason), is_last=True)
        yield Completion([rest], counted.tokens, prompt_tokens=counted.prompt_tokens)

    def sample(
        self, client: EngineClient, conversation: Conversation
    ) -> AsyncGenerator[Completion, None]:
        return self.stream(client, conversation)

    async def score(self, client: EngineClient, text: str) -> None:
        """Providers give no log-probabilities of a prompt."""
