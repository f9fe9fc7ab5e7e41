"""Render a repo's chat template in Jinja's sandbox, with limits on time and size."""

import gc
import json
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextvars import ContextVar
from datetime import datetime
from functools import wraps
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from paddock.errors import PermanentError

MAX_SECONDS = 1.0
MAX_SIZE = 4_000_000
_HINT = "Fix the template in the repo, or submit with the formatter `plain` or `chatml`."
_WIDTH_TAKERS = {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice"}
_WIDTH_TAKERS |= {"tojson", "format", "to_bytes", "round"}
_MULTIPLIERS = {"replace", "join", "indent", "wordwrap"}
_SEARCHES = {"split", "rsplit", "partition", "rpartition", "replace", "count", "find", "rfind"}
_SEARCHES |= {"index", "rindex", "startswith", "endswith", "removeprefix", "removesuffix"}
_WIDE_FORMAT = re.compile(r"(%|\{[^{}]*:)[^%{}a-zA-Z]*\d{6}")
_deadline: ContextVar[float] = ContextVar("deadline")


class _Clock(threading.local):
    """A thread's CPU time outside the garbage collector.

    Neither a busy machine nor the collection of a large heap then fails a sound template.
    """

    _collecting = 0.0

    def note_collection(self, phase: str, _: object) -> None:
        self._collecting += time.thread_time() * (1 if phase == "stop" else -1)

    def now(self) -> float:
        return time.thread_time() - self._collecting


_clock = _Clock()
gc.callbacks.append(_clock.note_collection)


class TemplateRefusedError(PermanentError):
    """The template raised an error, as some do for a system message."""

    def __init__(self, message: str) -> None:
        super().__init__(message, _HINT)


def _too_much(what: str) -> NoReturn:
    raise PermanentError(f"The model's chat template {what}.", _HINT)


def _check_size(size: float) -> None:
    if size > MAX_SIZE:
        _too_much("produces too much text")


def _checked(value: Any) -> Any:
    if _clock.now() > _deadline.get(float("inf")):
        _too_much(f"runs for more than {MAX_SECONDS:g} s")
    if isinstance(value, str | list | tuple):
        _check_size(len(value))
    return value


def _checked_items(items: Iterable[Any]) -> Iterator[Any]:
    return map(_checked, items)


def _check_arguments(name: str, arguments: Iterable[Any]) -> None:
    """Refuse a call that would build a huge value before its result could be measured."""
    values = list(arguments)
    if name in _WIDTH_TAKERS:
        for value in values:
            _check_size(value * 1000 if isinstance(value, int) else 0)
    if name in ("format", "%") and any(_WIDE_FORMAT.search(v) for v in values if type(v) is str):
        _too_much("produces too much text")
    if name in _MULTIPLIERS:
        sizes = sorted(len(value) for value in values if isinstance(value, Sized))
        _check_size(sizes[-1] * sizes[-2] / 25 if len(sizes) > 1 else 0)


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def metered(*args: Any, **kwargs: Any) -> Any:
        _check_arguments(name, [*args, *kwargs.values()])
        return _checked(function(*args, **kwargs))

    return metered


class _Meter(NodeTransformer):
    """Routes loops, `~` and `in` through the checks, which Jinja's sandbox has no hook for."""

    def __init__(self, respell: Callable[[str], str]) -> None:
        self._respell = respell

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = nodes.Filter(node.iter, "checked_items", [], [], None, None)
        if isinstance(node, nodes.Concat):
            return nodes.Filter(node, "checked", [], [], None, None)
        if isinstance(node, nodes.Compare) and [o.op for o in node.ops] in (["in"], ["notin"]):
            word = str(node.expr.value) if isinstance(node.expr, nodes.Const) else None
            if word is not None and self._respell(word) == word:
                return node
            found = nodes.Filter(node.ops[0].expr, "holds", [node.expr], [], None, None)
            return found if node.ops[0].op == "in" else nodes.Not(found)
        return node


class _Generation(Extension):
    """The `generation` block marks replies for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "+", "%"])
    respell: Callable[[str], str]

    def sought(self, text: Any, word: Any) -> Any:
        """`word` as `text` spells it, so that a template finds `</think>` in shielded text."""
        is_missing = isinstance(text, str) and isinstance(word, str) and word not in text
        return self.respell(word) if is_missing else word

    def getattr(self, obj: Any, attribute: str) -> Any:
        """The lookups that templates make for each message skip Jinja's slow checks."""
        if type(obj) is LoopContext and attribute in ("first", "last", "index", "index0"):
            return getattr(obj, attribute)
        if type(obj) is dict and attribute in ("role", "content") and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        # Most of what a template does, and too cheap to be worth a look at the clock.
        if operator == "+" and type(left) is type(right) is str and len(left) + len(right) < 4096:
            return left + right
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            _check_size(left.bit_length() * right * 1000)
        elif operator == "*":
            for count, other in ((left, right), (right, left)):
                if isinstance(count, int):
                    size = count * len(other) if isinstance(other, Sized) else 0
                    _check_size(max(size, count.bit_length() * 1000))
        _check_arguments(operator, [left, right])
        return _checked(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        name = getattr(function, "__name__", "")
        _check_arguments(name, [owner, *args, *kwargs.values()])
        if name in _SEARCHES and args:
            args = (self.sought(owner, args[0]), *args[1:])
        return _checked(super().call(context, function, *args, **kwargs))


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _environment(respell: Callable[[str], str]) -> _Sandbox:
    """The dialect that transformers renders chat templates in."""
    sandbox = _Sandbox(
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
        extensions=["jinja2.ext.loopcontrols", _Generation],
    )
    sandbox.respell = respell
    sandbox.filters["replace"] = lambda text, old, new, count=-1: str(text).replace(
        sandbox.sought(text, str(old)), str(new), count
    )
    sandbox.filters["tojson"] = lambda value, ensure_ascii=False, **options: json.dumps(
        value, ensure_ascii=ensure_ascii, **options
    )
    sandbox.filters = {name: _metered(name, f) for name, f in sandbox.filters.items()}
    sandbox.filters |= {"checked": _checked, "checked_items": _checked_items}
    sandbox.filters["holds"] = lambda whole, part: sandbox.sought(whole, part) in whole
    del sandbox.globals["lipsum"]
    sandbox.globals["raise_exception"] = _raise
    sandbox.globals["strftime_now"] = lambda pattern: datetime.now().astimezone().strftime(pattern)
    return sandbox


class SandboxedTemplate:
    def __init__(self, source: str, respell: Callable[[str], str]) -> None:
        """`respell` gives a word that the template looks for as the messages would spell it."""
        sandbox = _environment(respell)
        try:
            self._template = sandbox.from_string(_Meter(respell).visit(sandbox.parse(source)))
        except (TemplateError, RecursionError, SyntaxError) as error:
            _too_much(f"does not compile: {error}")

    def render(self, **variables: Any) -> str:
        limit = _deadline.set(_clock.now() + MAX_SECONDS)
        chunks, size = [], 0
        try:
            for chunk in self._template.generate(**variables):
                chunks.append(chunk)
                _check_size(size := size + len(chunk))
        except PermanentError:
            raise
        except Exception as error:
            message = f"The model's chat template failed: {error}"
            raise TemplateRefusedError(message) from None
        finally:
            _deadline.reset(limit)
        return "".join(chunks)
