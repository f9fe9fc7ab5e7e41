"""Turn a conversation into the token ids that a model sees, within the input budget."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from paddock.prompts.chat import Chat
from paddock.prompts.conversation import Conversation, Message
from paddock.prompts.layouts import (
    CHATML,
    CHATML_END,
    ChatTemplateLayout,
    PromptLayout,
    TranscriptLayout,
)
from paddock.prompts.sandbox import TemplateRefusedError
from paddock.prompts.thinking import ThinkingMarks
from paddock.prompts.tokenizer import ChatTokenizer
from paddock.submission.request import Request
from paddock.submission.schema import FieldError
from paddock.submission.templates import Templates

# Text past this many characters for each token of the budget cannot fit, so it is never encoded.
_MAX_CHARACTERS_PER_TOKEN = 32
T = TypeVar("T")


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]
    # If it leaves the model thinking: the marks that would end that.
    awaited_marks: tuple[str, ...] = ()
    was_cut: bool = False
    # What the model's format has no place for.
    ignored: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stops:
    words: list[str]
    token_ids: list[int]
    # Special tokens that the engine must leave in the text, as they mark where thinking stops.
    shown_tokens: tuple[str, ...] = ()


class Formatter:
    def __init__(self, request: Request, tokenizer: ChatTokenizer) -> None:
        self.tokenizer = tokenizer
        self._budget = request.generation_params.max_input_tokens
        self._system_prompt = request.system_prompt
        self._reach = self._budget * _MAX_CHARACTERS_PER_TOKEN
        self._layout: PromptLayout
        self._stopping_words = request.generation_params.stopping_words
        self._turn_ends: list[str] = []
        if request.formatter == "chatml":
            self._layout = ChatTemplateLayout(CHATML, tokenizer, add_start=True)
            self._turn_ends = [CHATML_END]
        elif request.formatter == "auto" and tokenizer.chat_template:
            self._layout = ChatTemplateLayout(tokenizer.chat_template, tokenizer, add_start=False)
        elif isinstance(request.formatter, Templates):
            self._layout = TranscriptLayout(request.formatter, tokenizer)
        else:
            self._layout = TranscriptLayout(Templates(), tokenizer)
            if request.formatter == "auto":
                self._stopping_words = self._stopping_words or ["\n"]
        pair = [Message(sender="user", message="a"), Message(sender="bot", message="a")]
        one, two = (self._count(Conversation(chat_history=pair * n)) for n in (1, 2))
        self._message_overhead = max((two - one) // 2 - 1, 1)
        asked = Message(sender="user", message="\u2042")
        trial = tokenizer.spell(self._layout.render(Conversation(chat_history=[asked])))
        self.thinking = ThinkingMarks.of(tokenizer, trial)
        self._usually_awaited = self.thinking.left_open(trial.rpartition(asked.message)[2])

    def stops(self, extra: list[str] | None = None) -> Stops:
        """Engines drop control tokens from the text, so those must stop by their id."""
        words = dict.fromkeys([*self._stopping_words, *self._turn_ends, *(extra or [])])
        control = self.tokenizer.control_ids
        return Stops(
            [word for word in words if word not in control],
            [control[word] for word in words if word in control],
            self.thinking.shown_tokens,
        )

    def format(self, conversation: Conversation) -> Prompt:
        if not (isinstance(conversation, Chat) and (conversation.tools or conversation.roles)):
            return self._fit(conversation)
        layout, tools = self._layout, json.dumps(conversation.tools)
        # Tools that are merely offered must not push the conversation out.
        has_room = (
            len(tools) <= self._reach and 2 * len(self.tokenizer.encode(tools)) <= self._budget
        )
        chat = conversation if layout.keeps_late_system else conversation.with_system_first()
        if not (layout.takes_tools and (has_room or chat.must_call)):
            chat = chat.with_tools_as_text()
        try:
            prompt = self._fit(chat)
        except TemplateRefusedError:
            prompt = self._fit(chat := chat.with_system_first().with_tools_as_text())
        ignored = {
            "tools": conversation.tools and not (chat.tools or chat.must_call),
            "system_position": "system" in conversation.roles - chat.roles,
        }
        return replace(prompt, ignored=tuple(name for name, is_so in ignored.items() if is_so))

    def _fit(self, conversation: Conversation) -> Prompt:
        if isinstance(self._layout, ChatTemplateLayout):
            conversation = conversation.introduced()
        conversation = conversation.after(self._system_prompt)
        size = len(conversation.memory) + len(conversation.prompt)
        size += sum(len(message.message) + 4 for message in conversation.chat_history)
        is_short = size <= 5 * self._budget
        if is_short and (prompt := self._try(conversation)):
            return prompt
        costs = self._message_costs(conversation.chat_history)
        prompt = self._fit_history(self._fit_head(conversation, costs), costs)
        # The newest message matters more than the persona, so that goes as a last resort.
        prompt = prompt or self._fit_history(_replace(conversation, memory="", prompt=""), costs)
        if prompt is None:
            reason = f"{self._budget} tokens do not hold the formatter's templates and one message"
            raise FieldError({"generation_params.max_input_tokens": reason}, "Raise it.")
        # Some long texts take so few tokens that all has been kept.
        is_whole = not is_short and size <= 2 * len(prompt.text) and self._try(conversation)
        return replace(prompt, was_cut=not is_whole)

    def _count(self, conversation: Conversation) -> int:
        marked = self._layout.render(conversation)
        return len(self.tokenizer.encode(marked, add_start=self._layout.add_start))

    def _try(self, conversation: Conversation) -> Prompt | None:
        marked = self._layout.render(conversation)
        ids = self.tokenizer.encode(marked, add_start=self._layout.add_start)
        if len(ids) > self._budget:
            return None
        text = self.tokenizer.spell(marked)
        return Prompt(text, ids, self.thinking.awaited_after(text, self._usually_awaited))

    def _message_costs(self, history: list[Message]) -> list[int]:
        """Estimated tokens of the newest 0, 1, 2... messages, as far as twice the budget."""
        costs = [0]
        for message in reversed(history):
            if costs[-1] > 2 * self._budget or len(message.message) > self._reach:
                break
            tokens = self.tokenizer.encode(self.tokenizer.clean(message.message))
            costs.append(costs[-1] + len(tokens) + self._message_overhead)
        return costs

    def _fit_head(self, conversation: Conversation, costs: list[int]) -> Conversation:
        """Cut the ends of memory and prompt to half the budget, or to what the history leaves."""
        texts = [conversation.memory[: self._reach], conversation.prompt[: self._reach]]
        starts = [self.tokenizer.token_starts(text) for text in texts]
        longest, half = max(map(len, starts)), self._budget // 2

        def cut(tokens: int) -> Conversation:
            memory, prompt = (
                text[: places[tokens]] if tokens < len(places) else text
                for text, places in zip(texts, starts, strict=True)
            )
            return _replace(conversation, memory=memory, prompt=prompt)

        if sum(map(len, starts)) <= half:
            return cut(longest)

        def within_half(tokens: int) -> Conversation | None:
            head = cut(tokens)
            return head if self._count(_replace(head, chat_history=[])) <= half else None

        def with_history(tokens: int) -> Conversation | None:
            return cut(tokens) if self._try(cut(tokens)) else None

        tokens, head = _largest(within_half, half // 2, longest)
        if len(costs) > len(conversation.chat_history) and with_history(tokens):
            _, head = _largest(with_history, tokens, longest)
        return head or cut(0)

    def _fit_history(self, conversation: Conversation, costs: list[int]) -> Prompt | None:
        history = conversation.chat_history

        def newest(count: int, *before: Message) -> Prompt | None:
            kept = [*before, *history[len(history) - count :]]
            return self._try(_replace(conversation, chat_history=kept))

        room = self._budget - self._count(_replace(conversation, chat_history=[]))
        guess = sum(cost <= room for cost in costs) - 1
        count, whole = _largest(newest, guess, len(costs) - 1)
        if whole is None or count == len(history) or (count and self._layout.by_message):
            return whole

        oldest = history[-count - 1]
        text = oldest.message[-self._reach :]
        starts = self.tokenizer.token_starts(text)

        def with_tail(tokens: int) -> Prompt | None:
            if not tokens:
                return whole
            return newest(count, Message(sender=oldest.sender, message=text[starts[-tokens] :]))

        guess = self._budget - len(whole.ids) - self._message_overhead
        tokens, prompt = _largest(with_tail, guess, len(starts))
        return prompt if count or tokens else None


def _replace(conversation: Conversation, **changes: object) -> Conversation:
    return conversation.model_copy(update=changes)


def _largest(attempt: Callable[[int], T | None], guess: int, top: int) -> tuple[int, T | None]:
    """The largest n up to `top` whose attempt succeeds, in few attempts if `guess` is near."""
    best, good, bad = None, -1, top + 1
    n, step = min(max(guess, 0), top), 1
    while bad - good > 1:
        if (result := attempt(n)) is not None:
            best, good, n = result, n, n + step
        else:
            bad, n = n, n - step
        step *= 2
        if not good < n < bad:
            n = (good + bad) // 2
    return max(good, 0), best
