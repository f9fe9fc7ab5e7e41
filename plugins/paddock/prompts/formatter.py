"""Turn a conversation into the token ids that a model sees, within the input budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import TypeVar

from paddock.prompts.chat import Chat
from paddock.prompts.conversation import Conversation, CuttableConversation, Message
from paddock.prompts.layouts import (
    CHATML,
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
# Marks the end of a message that the reply goes on from. Its space shows if a template trims.
_CONTINUE_HERE = "\u2e3b\u2042 "
T = TypeVar("T")


class ContextLengthError(FieldError):
    """The input is longer than the model takes."""

    def __init__(self, field: str, limit: int) -> None:
        super().__init__(
            {field: f"too long for this model, whose prompt may have {limit:,} tokens"},
            "Shorten it, or resubmit the model with a higher max_input_tokens.",
        )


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
        if request.formatter == "chatml":
            self._layout = ChatTemplateLayout(CHATML, tokenizer, add_start=True)
        elif request.formatter == "auto" and tokenizer.chat_template:
            self._layout = ChatTemplateLayout(
                tokenizer.chat_template,
                tokenizer,
                add_start=False,
                tool_source=tokenizer.tool_template,
            )
        elif isinstance(request.formatter, Templates):
            self._layout = TranscriptLayout(request.formatter, tokenizer)
        else:
            self._layout = TranscriptLayout(Templates(), tokenizer)
            if request.formatter == "auto":
                self._stopping_words = self._stopping_words or ["\n"]
        asked = Message(sender="user", message="\u2042")
        trial = tokenizer.spell(self._layout.render(Conversation(chat_history=[asked])))
        self.thinking = ThinkingMarks.of(tokenizer, trial)
        self._usually_awaited = self.thinking.left_open(trial.rpartition(asked.message)[2])
        pair = [Message(sender="user", message="a"), Message(sender="bot", message="a")]
        one, two = (self._count(Conversation(chat_history=pair * n)) for n in (1, 2))
        self._message_overhead = max((two - one) // 2 - 1, 1)
        layout = self._layout
        self.turn_end = (
            layout.turn_end(self.thinking) if isinstance(layout, ChatTemplateLayout) else None
        )

    def stops(
        self, extra: Sequence[str] = (), *, own_words: bool = True, at_turn_end: bool = True
    ) -> Stops:
        """What ends a reply. Engines drop control tokens from the text, so those stop by id."""
        own = self._stopping_words if own_words else []
        turn_end = [self.turn_end] if at_turn_end and self.turn_end else []
        words, control = dict.fromkeys([*own, *turn_end, *extra]), self.tokenizer.control_ids
        return Stops(
            [word for word in words if word not in control],
            [control[word] for word in words if word in control],
            self.thinking.shown_tokens,
        )

    def format(self, conversation: Conversation) -> Prompt:
        """The prompt. Raises `ContextLengthError` if what may not be dropped does not fit."""
        if not (isinstance(conversation, Chat) and (conversation.tools or conversation.roles)):
            return self._fit(conversation)
        # From the least change to the most. As text, only tools that must be called are shown.
        forms = [conversation] if self._layout.keeps_late_system else []
        forms.append(conversation.with_system_first())
        as_text = [form.with_tools_as_text() for form in forms]
        may_be_text = conversation.must_call or not conversation.tools
        forms = (forms if self._layout.takes_tools else []) + (as_text if may_be_text else [])
        reason = "the model's chat template has no place for tools"
        for chat in forms:
            try:
                prompt = self._fit(chat)
            except TemplateRefusedError as error:
                if chat is as_text[-1]:
                    raise
                reason = error.message
                continue
            has_moved = "system" in conversation.roles - chat.roles
            return replace(prompt, ignored=("system_position",) if has_moved else ())
        raise FieldError({"tools": reason}, "Leave `tools` out, or ask another model.")

    def _fit(self, conversation: Conversation) -> Prompt:
        is_transcript = isinstance(self._layout, TranscriptLayout)
        conversation = conversation if is_transcript else conversation.introduced()
        conversation = conversation.after(self._system_prompt)
        history = conversation.chat_history
        size = len(conversation.memory) + len(conversation.prompt)
        size += sum(len(message.message) + 4 for message in history)
        if isinstance(conversation, Chat) and (wanted := conversation.last_tokens):
            return self._last_tokens(conversation, self._budget if wanted < 0 else wanted)
        if isinstance(conversation, Chat) and conversation.must_fit:
            if size > self._reach or not (prompt := self._try(conversation)):
                raise ContextLengthError("messages", self._budget)
            return prompt
        is_short = size <= 5 * self._budget
        if is_short and (prompt := self._try(conversation)):
            return prompt
        costs, is_cuttable = (
            self._message_costs(history),
            isinstance(conversation, CuttableConversation),
        )
        cuts_head = is_transcript or is_cuttable
        kept = self._fit_head(conversation, costs, self._budget // 2) if cuts_head else conversation
        prompt = self._fit_history(kept, costs)
        if prompt is None and cuts_head:
            # The last message matters more than the persona, which gets what that leaves.
            kept = self._fit_head(_replace(conversation, chat_history=history[-1:]), costs, 0)
            prompt = self._try(kept)
        if prompt is None:
            if not is_cuttable:
                raise ContextLengthError("the memory and the last message", self._budget)
            return self._last_tokens(kept, self._budget)
        # Some long texts take so few tokens that all has been kept.
        is_whole = not is_short and size <= 2 * len(prompt.text) and self._try(conversation)
        return replace(prompt, was_cut=not is_whole)

    def _whole(self, conversation: Conversation) -> Prompt:
        if isinstance(conversation, Chat) and conversation.continues:
            *before, last = conversation.chat_history
            open_ended = Message(sender=last.sender, message=last.message + _CONTINUE_HERE)
            marked = self._layout.render(_replace(conversation, chat_history=[*before, open_ended]))
            marked, found, rest = marked.rpartition(_CONTINUE_HERE.strip())
            if not found:
                raise FieldError({"continue_final_message": "the chat template drops that message"})
            marked = marked if rest.startswith(" ") else marked.rstrip()
            text, awaited = self.tokenizer.spell(marked), self.thinking.left_open(last.message)
        else:
            text = self.tokenizer.spell(marked := self._layout.render(conversation))
            awaited = self.thinking.awaited_after(text, self._usually_awaited)
        return Prompt(
            text, self.tokenizer.encode(marked, add_start=self._layout.add_start), awaited
        )

    def _count(self, conversation: Conversation) -> int:
        return len(self._whole(conversation).ids)

    def _try(self, conversation: Conversation) -> Prompt | None:
        prompt = self._whole(conversation)
        return prompt if len(prompt.ids) <= self._budget else None

    def _last_tokens(self, conversation: Conversation, count: int) -> Prompt:
        whole = self._whole(conversation)
        if (ids := whole.ids[-min(count, self._budget) :]) == whole.ids:
            return whole
        return replace(whole, text=self.tokenizer.decode(ids), ids=ids, was_cut=True)

    def _message_costs(self, history: list[Message]) -> list[int]:
        """Estimated tokens of the newest 0, 1, 2... messages, as far as twice the budget."""
        costs = [0]
        for message in reversed(history):
            if costs[-1] > 2 * self._budget or len(message.message) > self._reach:
                break
            tokens = self.tokenizer.encode(self.tokenizer.clean(message.message))
            costs.append(costs[-1] + len(tokens) + self._message_overhead)
        return costs

    def _fit_head(self, conversation: Conversation, costs: list[int], share: int) -> Conversation:
        """Cut the ends of memory and prompt to `share` tokens, or to what the history leaves."""
        texts = [conversation.memory[: self._reach], conversation.prompt[: self._reach]]
        starts = [self.tokenizer.token_starts(text) for text in texts]
        longest = max(map(len, starts))

        def cut(tokens: int) -> Conversation:
            memory, prompt = (
                text[: places[tokens]] if tokens < len(places) else text
                for text, places in zip(texts, starts, strict=True)
            )
            return _replace(conversation, memory=memory, prompt=prompt)

        if sum(map(len, starts)) <= share:
            return cut(longest)

        def within_share(tokens: int) -> Conversation | None:
            head = cut(tokens)
            return head if self._count(_replace(head, chat_history=[])) <= share else None

        def with_history(tokens: int) -> Conversation | None:
            return cut(tokens) if self._try(cut(tokens)) else None

        tokens, head = _largest(within_share, share // 2, longest)
        if len(costs) > len(conversation.chat_history) and with_history(tokens):
            _, head = _largest(with_history, tokens, longest)
        return head or cut(0)

    def _fit_history(self, conversation: Conversation, costs: list[int]) -> Prompt | None:
        """The prompt with the newest messages that fit. None if the last one does not."""
        history = conversation.chat_history

        def is_result(message: Message) -> bool:
            return conversation.role_of(message) == "tool"

        def newest(count: int, *before: Message) -> Prompt | None:
            # A tool's result goes with its call.
            kept = [*before, *dropwhile(is_result, history[len(history) - count :])]
            return self._try(_replace(conversation, chat_history=kept))

        room = self._budget - self._count(_replace(conversation, chat_history=[]))
        guess = sum(cost <= room for cost in costs) - 1
        count, whole = _largest(newest, guess, len(costs) - 1)
        if history and all(map(is_result, history[len(history) - count :])):
            return None
        if whole is None or count == len(history) or self._layout.by_message:
            return whole

        oldest = history[-count - 1]
        text = oldest.message[-self._reach :]
        starts = self.tokenizer.token_starts(text)

        def with_tail(tokens: int) -> Prompt | None:
            if not tokens:
                return whole
            return newest(count, Message(sender=oldest.sender, message=text[starts[-tokens] :]))

        guess = self._budget - len(whole.ids) - self._message_overhead
        return _largest(with_tail, guess, len(starts))[1]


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
