"""The API's reference, read from its OpenAPI description."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from paddock.gateway.api.v1.chat import list_models
from paddock.gateway.pages.rendering import render
from paddock.gateway.pages.session import Anyone
from paddock.gateway.state import Current
from paddock.ledger.state import Json

router = APIRouter()

_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "maxLength": "up to {} characters",
    "maxItems": "up to {} items",
}


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    notes: str


@dataclass(frozen=True)
class Operation:
    anchor: str
    method: str
    path: str
    description: str
    role: str | None
    query: list[Field]
    body_types: list[str]
    body: list[Field]
    status: str
    answer: str


def _options(schema: Json) -> list[Json]:
    return list(schema.get("anyOf", [schema]))


def _kind(schema: Json) -> str:
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(map(_kind, schema["anyOf"])))
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return " | ".join(map(json.dumps, values))
    if schema.get("type") == "array":
        return f"list of {_kind(schema['items'])}" if schema.get("items") else "list"
    return str(schema.get("type", "any"))


def _field(name: str, schema: Json, is_required: bool) -> Field:
    notes = ["required"] if is_required else []
    if (default := schema.get("default")) not in (None, "", [], {}) and type(default) is not dict:
        notes.append(f"`{json.dumps(default)}` by default")
    notes += [
        wording.format(f"{option[key]:,.10g}")
        for option in _options(schema)
        for key, wording in _LIMITS.items()
        if key in option
    ]
    parts = (", ".join(notes), schema.get("description"))
    return Field(name, _kind(schema), ". ".join(filter(None, parts)))


def _fields(schema: Json, prefix: str = "", *, is_input: bool = False) -> Iterator[Field]:
    for name, child in schema.get("properties", {}).items():
        yield _field(prefix + name, child, is_input and name in schema.get("required", ()))
        for option in _options(child):
            yield from _fields(option, f"{prefix}{name}.", is_input=is_input)
            yield from _fields(option.get("items", {}), f"{prefix}{name}[].", is_input=is_input)


def _operation(method: str, path: str, described: Json) -> Operation:
    bodies = described.get("requestBody", {}).get("content", {})
    status, response = min(described["responses"].items())
    answer = response.get("content", {}).get("application/json", {}).get("schema", {})
    roles = [
        (named or ["any role"])[0]
        for need in described.get("security", [])
        for named in need.values()
    ]
    return Operation(
        anchor=described["operationId"],
        method=method.upper(),
        path=path,
        description=described.get("description", ""),
        role=next(iter(roles), None),
        query=[
            _field(each["name"], each["schema"], each.get("required", False))
            for each in described.get("parameters", [])
            if each["in"] == "query"
        ],
        body_types=list(bodies),
        body=list(_fields(bodies.get("application/json", {}).get("schema", {}), is_input=True)),
        status=status,
        answer=_kind(answer) if "$ref" in answer else "",
    )


def _base_url(request: Request) -> str:
    """As the browser sees it, which behind a proxy may be over https."""
    is_secure = request.headers.get("x-forwarded-proto") == "https"
    return str(request.base_url.replace(scheme="https") if is_secure else request.base_url).rstrip(
        "/"
    )


@router.get("/docs")
def reference(request: Request, gateway: Current, caller: Anyone) -> Response:
    description, groups = request.app.openapi(), defaultdict(list)
    for path, methods in description["paths"].items():
        for method, described in methods.items():
            groups[described["tags"][0]].append(_operation(method, path, described))
    # FastAPI describes its own shape for a 422, which the gateway does not use.
    shapes = {
        name: list(_fields(schema))
        for name, schema in description["components"]["schemas"].items()
        if not name.endswith("ValidationError")
    }
    version = description["info"]["version"]
    has_champion = bool(gateway.board.champions())
    names = [each["id"] for each in list_models(gateway, caller)["data"]]
    return render(
        request,
        "reference.html",
        groups=groups,
        shapes=shapes,
        version=version,
        base_url=_base_url(request),
        model=next(iter(names), "production"),
        no_champion=None if has_champion else gateway.board.why_no_champion(),
    )
