"""The responder of an outside model, which is asked through OpenAI's chat protocol."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from paddock.errors import PaddockError, ReplyError
from paddock.ledger.state import Submission
from paddock.ledger.usage import Usage
from paddock.prompts.chat import Chat
from paddock.prompts.conversation import Conversation, Message, Turn
from paddock.prompts.formatter import ContextLengthError
from paddock.prompts.thinking import ThinkingMarks
from paddock.responders.answers import AnswerReader
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Completion, Json, Reply, Target, response_format
from paddock.responders.provider import Provider
from paddock.responders.responder import AS_SUBMITTED, Overrides
from paddock.settings.endpoints import Endpoint
from paddock.submission.schema import FieldError

_DAY = 86_400
# Its tokenizer is unknown, so `max_input_tokens` is kept by this estimate.
_CHARACTERS_PER_TOKEN = 4
# A caller is waiting, so a busy provider gets less time than for a judge.
_MAX_WAIT_SECONDS = 20
# Those that every provider has, with the value at which each is off.
_SAMPLING = {"temperature": None, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
_THINKING = ThinkingMarks({"<think>": ("</think>",)})


def _as_message(conversation: Conversation, message: Message) -> Json:
    more = dict(message.more) if isinstance(message, Turn) else {}
    if calls := more.get("tool_calls"):
        more["tool_calls"] = [call | {"function": _with_text(call["function"])} for call in calls]
    return {"role": conversation.role_of(message), "content": message.message, **more}


def _with_text(function: Json) -> Json:
    given = function["arguments"]
    return function | {"arguments": given if isinstance(given, str) else json.dumps(given)}


def _newest(conversation: Conversation, max_tokens: int) -> tuple[list[Json], bool]:
    """The system message and the newest whole turns that fit, and whether any were dropped."""
    system = conversation.system_message
    head = [{"role": "system", "content": system}] if system else []
    said = [_as_message(conversation, each) for each in conversation.chat_history]
    excess = (
        sum(len(each["content"] or "") for each in head + said) - max_tokens * _CHARACTERS_PER_TOKEN
    )
    if excess <= 0:
        # Many providers refuse a chat in which nobody has spoken.
        return head + (said or [{"role": "user", "content": "Begin."}]), False
    if isinstance(conversation, Chat) and conversation.must_fit and not conversation.last_tokens:
        raise ContextLengthError("messages", max_tokens)
    for start, message in enumerate(said):
        # A turn begins with the user, so a tool's result stays with its call.
        if excess <= 0 and message["role"] == "user":
            return head + said[start:], True
        excess -= len(message["content"] or "")
    raise ContextLengthError("the memory and the last message", max_tokens)


def _with_unsupported(outline: Completion, provider: Provider, body: Json) -> Completion:
    return replace(outline, ignored=(*outline.ignored, *provider.unsupported(body)))


@dataclass(frozen=True)
class EndpointResponder:
    submission: Submission
    endpoints: Mapping[str, Endpoint]
    usage: Usage

    @property
    def answerers(self) -> list[Submission]:
        return [self.submission]

    def _provider(self, client: EngineClient) -> Provider:
        name = str(self.submission.request.endpoint)
        if (endpoint := self.endpoints.get(name)) is None:
            raise ReplyError(f"{self.submission.id}: PADDOCK_ENDPOINTS no longer lists {name}.")
        try:
            target = replace(Target.declared(endpoint), user=self.submission.id)
        except PaddockError as error:
            raise ReplyError(f"{self.submission.id}: {error.message}", error.hint) from None
        count = partial(self._count_request, name, endpoint.max_requests_per_day)
        return Provider(client, target, _MAX_WAIT_SECONDS, count)

    async def _count_request(self, name: str, ceiling: int) -> None:
        now = time.time()
        if await asyncio.to_thread(self.usage.count_request, name, int(now // _DAY)) > ceiling:
            spent = ReplyError(
                f"{self.submission.id}: {name} has had its {ceiling:,} requests of the day.",
                "It answers again at midnight UTC, or once `max_requests_per_day` is raised.",
            )
            spent.retry_after = _DAY - now % _DAY
            raise spent

    def _plan(self, conversation: Conversation, overrides: Overrides) -> tuple[Json, Completion]:
        request = self.submission.request
        params = request.generation_params.model_copy(update=overrides.params)
        asked = conversation.introduced().after(request.system_prompt)
        limit = params.max_input_tokens
        if isinstance(asked, Chat) and asked.continues:
            raise FieldError({"continue_final_message": "an outside model cannot be asked for it"})
        if isinstance(asked, Chat) and asked.last_tokens and asked.last_tokens > 0:
            limit = min(asked.last_tokens, limit)
        messages, was_cut = _newest(asked, limit)
        most = min(params.max_output_tokens, request.generation_params.context_tokens)
        body = {"messages": messages, "max_tokens": most}
        body |= {k: getattr(params, k) for k, off in _SAMPLING.items() if getattr(params, k) != off}
        body |= {} if overrides.seed is None else {"seed": overrides.seed}
        if overrides.top_logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": overrides.top_logprobs}
        if overrides.schema is not None:
            body["response_format"] = overrides.response_format or response_format(overrides.schema)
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

    async def answer(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> Completion:
        body, outline = self._plan(conversation, overrides)
        provider = self._provider(client)
        # Not every provider has `n`.
        answers = await asyncio.gather(*(provider.ask(body) for _ in range(overrides.n)))
        replies = [
            replace(self._reader(overrides).read(first, is_last=True), tool_calls=first.tool_calls)
            for first in (each.replies[0] for each in answers)
        ]
        tokens = sum(each.tokens for each in answers)
        outline = _with_unsupported(outline, provider, body)
        return replace(
            outline, replies=replies, tokens=tokens, prompt_tokens=answers[0].prompt_tokens
        )

    async def stream(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> AsyncGenerator[Completion, None]:
        body, outline = self._plan(conversation, overrides)
        provider = self._provider(client)
        yield _with_unsupported(outline, provider, body)
        if "tools" in body or "logprobs" in body:
            yield await self.answer(client, conversation, overrides)
            return
        reader, reason, counted = self._reader(overrides), None, outline
        async with contextlib.aclosing(provider.stream(body)) as pieces:
            async for piece in pieces:
                counted = piece if piece.tokens else counted
                for reply in piece.replies:
                    reason = reply.finish_reason or reason
                    if text := reader.read(Reply(reply.text)).text:
                        yield Completion([Reply(text)])
        rest = reader.read(Reply("", reason), is_last=True)
        yield Completion([rest], counted.tokens, prompt_tokens=counted.prompt_tokens)

    def sample(
        self, client: EngineClient, conversation: Conversation, overrides: Overrides = AS_SUBMITTED
    ) -> AsyncGenerator[Completion, None]:
        return self.stream(client, conversation, overrides)

    async def score(self, client: EngineClient, text: str) -> None:
        """Providers give no log-probabilities of a prompt."""
