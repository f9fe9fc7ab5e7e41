"""Lay a whole conversation out as marked text, by a formatter object or by a chat template."""

from collections.abc import Callable
from typing import Protocol

from paddock.prompts.conversation import Conversation, Message
from paddock.prompts.sandbox import SandboxedTemplate, TemplateRefusedError
from paddock.prompts.tokenizer import ChatTokenizer
from paddock.submission.templates import Piece, Templates, split_template

CHATML_END = "<|im_end|>"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\\n' }}"
)
Turns = list[dict[str, str]]


class Layout(Protocol):
    by_message: bool
    # Whether the tokenizer's BOS goes in front. A model's own template writes it itself.
    add_start: bool

    def render(self, conversation: Conversation) -> str: ...


class TranscriptLayout:
    add_start = True

    def __init__(self, templates: Templates, tokenizer: ChatTokenizer) -> None:
        def mark(template: str) -> list[Piece]:
            return [Piece(tokenizer.mark(text), name) for text, name in split_template(template)]

        self.by_message = templates.truncate_by_message
        self._clean = tokenizer.clean
        self._head = mark(templates.memory_template) + mark(templates.prompt_template)
        self._bot, self._user = mark(templates.bot_template), mark(templates.user_template)
        self._response = mark(templates.response_template)

    def render(self, conversation: Conversation) -> str:
        names = ("bot_name", "user_name", "memory", "prompt")
        values: dict[str | None, str] = {n: self._clean(getattr(conversation, n)) for n in names}

        def fill(pieces: list[Piece], message: str = "") -> str:
            values["message"] = self._clean(message)
            return "".join([literal + values.get(name, "") for literal, name in pieces])

        history = (
            fill(self._bot if conversation.is_bot(message) else self._user, message.message)
            for message in conversation.chat_history
        )
        return fill(self._head) + "".join(history) + fill(self._response)


def _alternating(turns: Turns) -> Turns:
    """For templates that want the user first, and the two sides in turn."""
    merged = [turn for turn in turns if turn["role"] == "system"]
    rest = turns[len(merged) :]
    if not rest or rest[0]["role"] != "user":
        merged.append({"role": "user", "content": ""})
    for turn in rest:
        if merged and merged[-1]["role"] == turn["role"]:
            merged[-1] = {**turn, "content": f"{merged[-1]['content']}\n\n{turn['content']}"}
        else:
            merged.append(turn)
    return merged


def _without_system(turns: Turns) -> Turns:
    """For templates that refuse a system message, or drop it."""
    return _alternating([{**t, "role": "user"} if t["role"] == "system" else t for t in turns])


class ChatTemplateLayout:
    by_message = False

    def __init__(
        self, source: str, tokenizer: ChatTokenizer, *, add_start: bool, is_open: bool = True
    ) -> None:
        """`is_open` ends the text with the start of the bot's next turn."""
        self.add_start, self._is_open = add_start, is_open
        self._tokenizer = tokenizer
        self._template = SandboxedTemplate(source)
        self._shapes: list[Callable[[Turns], Turns]] = [list, _alternating, _without_system]
        probe = Conversation(memory="\u2042", chat_history=[Message(sender="user", message="Hi")])
        if probe.memory not in self.render(probe):
            self._shapes = [_without_system]

    def render(self, conversation: Conversation) -> str:
        shield = self._tokenizer.shield
        system = "\n\n".join(filter(None, (conversation.memory, conversation.prompt)))
        turns = [{"role": "system", "content": shield(system)}] if system else []
        for message in conversation.chat_history:
            role = "assistant" if conversation.is_bot(message) else "user"
            turns.append({"role": role, "content": shield(message.message)})
        for shape in self._shapes[:-1]:
            try:
                return self._render(shape(turns))
            except TemplateRefusedError:
                continue
        return self._render(self._shapes[-1](turns))

    def _render(self, turns: Turns) -> str:
        text = self._template.render(
            messages=turns,
            add_generation_prompt=self._is_open,
            tools=None,
            documents=None,
            # A reply of some dozens of tokens has no room for a reasoning trace.
            enable_thinking=False,
            **self._tokenizer.named_tokens,
        )
        return self._tokenizer.mark(text)
