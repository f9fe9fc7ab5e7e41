"""Read request bodies, within a limit, and only once the caller is known."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from pydantic import BaseModel

from paddock.errors import InputError
from paddock.submission.documents import parse_json

T = TypeVar("T")
_LARGE_BYTES, _LARGE_BYTES_A_SECOND = 64 * 1024, 2**20
# JavaScript's `slice` leaves half of an emoji. The group is for the escapes that are sound.
_HALF_A_CHARACTER = re.compile(
    r"(\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
)


class TooLargeError(InputError):
    def __init__(self, mebibytes: int) -> None:
        super().__init__(f"This body may be at most {mebibytes} MiB.")


async def chunks_within(request: Request, mebibytes: int) -> AsyncIterator[bytes]:
    size = 0
    if int(request.headers.get("content-length", 0)) > mebibytes * 2**20:
        raise TooLargeError(mebibytes)
    async for chunk in request.stream():
        if (size := size + len(chunk)) > mebibytes * 2**20:
            raise TooLargeError(mebibytes)
        yield chunk


async def read_bytes(request: Request, mebibytes: int = 1) -> bytes:
    return b"".join([chunk async for chunk in chunks_within(request, mebibytes)])


def _whole_characters(escape: re.Match[str]) -> str:
    return escape[1] or "\\ufffd"


def _parse(data: bytes) -> Any:
    """Parse JSON in UTF-8. An empty body counts as an empty object."""
    try:
        text = data.decode("utf-8-sig")
        if "\\ud" in text or "\\uD" in text:
            text = _HALF_A_CHARACTER.sub(_whole_characters, text)
        return parse_json(text or "{}")
    except ValueError as error:
        raise InputError(f"The body is not JSON: {error}.", "Send JSON in UTF-8.") from None


class LargeBodies:
    """They are taken one at a time and at a set rate, which leaves most of the time to others."""

    def __init__(self) -> None:
        self._turn, self._free_at = asyncio.Lock(), 0.0

    async def take(self, data: bytes, work: Callable[[bytes], T]) -> T:
        async with self._turn:
            await asyncio.sleep(self._free_at - time.monotonic())
            self._free_at = time.monotonic() + len(data) / _LARGE_BYTES_A_SECOND
            return await asyncio.to_thread(work, data)


async def read_as(request: Request, read: Callable[[Any], T]) -> T:
    """`read` is given the body's JSON. Only a small body is read on the event loop."""
    data = await read_bytes(request)
    if len(data) <= _LARGE_BYTES:
        return read(_parse(data))
    large: LargeBodies = request.app.state.large_bodies
    return await large.take(data, lambda data: read(_parse(data)))


async def read_json(request: Request) -> Any:
    return await read_as(request, lambda document: document)


# Name it after the caller among a route's parameters, since they are resolved in order.
Body = Annotated[Any, Depends(read_json)]


def documented(model: type[BaseModel], *, required: bool = True) -> dict[str, Any]:
    """The OpenAPI description of a body that its route parses by itself."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        target = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else {}
        return {key: inline(value) for key, value in (target | node).items() if key != "$ref"}

    content = {"application/json": {"schema": inline(schema)}}
    return {"requestBody": {"required": required, "content": content}}
