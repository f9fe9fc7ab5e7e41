"""Lay a whole conversation out as marked text, by a formatter object or by a chat template."""

import contextlib
import re
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from typing import Any, Protocol

from paddock.prompts.chat import Chat, Json
from paddock.prompts.conversation import Conversation, Turn
from paddock.prompts.sandbox import SandboxedTemplate, TemplateRefusedError
from paddock.prompts.thinking import ThinkingMarks, holds_tag, switches_off
from paddock.prompts.tokenizer import ChatTokenizer
from paddock.prompts.turns import SHAPES, Turns, TurnShape, as_parts
from paddock.submission.templates import Piece, Templates, split_template

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\\n' }}"
)
# Contents for trial conversations, which no template writes by itself.
_PROBES = {"system": "\u2042", "user": "\u2051", "assistant": "\u2055"}
# An end of turn that the tokenizer has no token for.
_TAG = re.compile(r"^(?:<\|\w+\|>|</s>|<end_of_turn>)")


class PromptLayout(Protocol):
    by_message: bool
    # Whether the tokenizer's BOS goes in front. A model's own template writes it itself.
    add_start: bool

    def render(self, conversation: Conversation) -> str: ...

    @property
    def takes_tools(self) -> bool: ...

    @property
    def keeps_late_system(self) -> bool:
        """Whether a system message can stand in the middle of a chat."""


class TranscriptLayout:
    add_start = True
    takes_tools = keeps_late_system = False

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


class ChatTemplateLayout:
    by_message = True

    def __init__(
        self,
        source: str,
        tokenizer: ChatTokenizer,
        *,
        add_start: bool,
        is_open: bool = True,
        tool_source: str | None = None,
    ) -> None:
        """`is_open` ends the text with the start of the bot's next turn."""
        self.add_start, self._tokenizer = add_start, tokenizer
        # The template may find old thinking in a message, to strip it, and no other markup.
        respell = lru_cache(64)(lambda word: tokenizer.shield(word) if holds_tag(word) else word)
        self._template = SandboxedTemplate(source, respell)
        self._for_tools = SandboxedTemplate(tool_source, respell) if tool_source else self._template
        self._variables = {
            "add_generation_prompt": is_open,
            "tools": None,
            "documents": None,
            **switches_off(source),
            **tokenizer.named_tokens,
        }
        self._wants_parts = self._find_content_form()
        self._shapes_for = cache(self._find_shapes)

    def render(self, conversation: Conversation) -> str:
        shield, system = self._tokenizer.shield, conversation.system_message
        turns = [{"role": "system", "content": shield(system)}] if system else []
        for message in conversation.chat_history:
            turn = {"role": conversation.role_of(message), "content": shield(message.message)}
            turns.append(turn | self._shielded(message.more) if isinstance(message, Turn) else turn)
        if isinstance(conversation, Chat) and (conversation.tools or conversation.roles):
            tools = self._shielded(conversation.tools)
            try:
                text = self._as_they_are(turns, tools)
            except TemplateRefusedError:
                # Some templates cannot take the null content of a call.
                text = self._as_they_are(
                    [t | {"content": t["content"] or ""} for t in turns], tools
                )
            return self._tokenizer.mark(self._tokenizer.unescape(text))
        # Whether a template keeps the system message depends on who speaks first and last.
        ends = [turn["role"] for turn in (*turns[1:2], *turns[2:][-1:])]
        shapes = self._shapes_for(*ends) if system else SHAPES
        return self._tokenizer.mark(self._render(turns, shapes, self._wants_parts))

    def _shielded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._shielded(key): self._shielded(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._shielded, value))
        return self._tokenizer.shield(value) if isinstance(value, str) else value

    def _as_they_are(self, turns: Turns, tools: list[Json]) -> str:
        messages = as_parts(turns) if self._wants_parts else turns
        template = self._for_tools if tools else self._template
        return template.render(messages=messages, **self._variables | {"tools": tools or None})

    def turn_end(self, thinking: ThinkingMarks) -> str | None:
        """The token or tag with which the template ends the bot's turn."""
        # Some templates write nothing after a last reply, and only open the next turn.
        for roles in (("user", "assistant"), ("user", "assistant", "user")):
            turns = [{"role": role, "content": _PROBES[role]} for role in roles]
            messages = as_parts(turns) if self._wants_parts else turns
            with contextlib.suppress(TemplateRefusedError):
                closed = self._variables | {"add_generation_prompt": False}
                text = self._template.render(messages=messages, **closed)
                after = text.partition(_PROBES["assistant"])[2]
                if ends := [e for e in self._leading_tags(after) if e not in thinking.shown_tokens]:
                    # With channels, the first may also end the thinking.
                    return ends[-1] if thinking.has_channels else ends[0]
        return None

    def _leading_tags(self, text: str) -> Iterator[str]:
        while text := text.lstrip():
            tags = [token for token in self._tokenizer.control_ids if text.startswith(token)]
            if not (tag := max(tags or _TAG.findall(text), key=len, default=None)):
                return
            yield tag
            text = text.removeprefix(tag)

    @cached_property
    def takes_tools(self) -> bool:
        parameters = {"type": "object", "properties": {}}
        function = {"name": "probe_tool", "description": "", "parameters": parameters}
        with contextlib.suppress(TemplateRefusedError):
            tools = [{"type": "function", "function": function}]
            return "probe_tool" in self._as_they_are([{"role": "user", "content": "a"}], tools)
        return False

    @cached_property
    def keeps_late_system(self) -> bool:
        turns = [
            {"role": r, "content": _PROBES[r]} for r in ("user", "assistant", "system", "user")
        ]
        with contextlib.suppress(TemplateRefusedError):
            return (
                _PROBES["system"] in self._as_they_are(turns, []).partition(_PROBES["assistant"])[2]
            )
        return False

    def _render(self, turns: Turns, shapes: list[TurnShape], in_parts: bool) -> str:
        """In the first of `shapes` that the template takes."""
        messages = as_parts(shapes[0](turns)) if in_parts else shapes[0](turns)
        try:
            return self._template.render(messages=messages, **self._variables)
        except TemplateRefusedError:
            if len(shapes) == 1:
                raise
        return self._render(turns, shapes[1:], in_parts)

    def _keeps(self, roles: list[str], shapes: list[TurnShape], in_parts: bool) -> set[str]:
        """The roles whose words reach the prompt."""
        turns = [{"role": role, "content": _PROBES[role]} for role in roles]
        text = self._render(turns, shapes, in_parts)
        # A template that wants text prints a list of parts as Python would.
        return {role for role in roles if _PROBES[role] in text.replace(f"'{_PROBES[role]}'}}", "")}

    def _find_content_form(self) -> bool:
        """Whether the template keeps more of a chat if each content is a list of parts."""
        roles = ["system", "user", "assistant", "user"]
        refusal = TemplateRefusedError("The model's chat template leaves out the user's messages.")
        kept: dict[bool, set[str]] = {False: set(), True: set()}
        for in_parts in kept:
            try:
                kept[in_parts] = self._keeps(roles, SHAPES, in_parts)
            except TemplateRefusedError as error:
                refusal = refusal if in_parts else error
        wants_parts = kept[True] > kept[False]
        if "user" not in kept[wants_parts]:
            raise refusal
        return wants_parts

    def _find_shapes(self, *ends: str) -> list[TurnShape]:
        """The shapes that keep the system message of a chat with these first and last roles."""
        roles = ["system", *ends]
        if len(ends) == 2 and ends[0] == ends[1]:
            roles.insert(2, "assistant" if ends[0] == "user" else "user")
        shapes = []
        for shape in SHAPES[:-1]:
            with contextlib.suppress(TemplateRefusedError):
                if "system" in self._keeps(roles, [shape], self._wants_parts):
                    shapes.append(shape)
        return [*shapes, SHAPES[-1]]
