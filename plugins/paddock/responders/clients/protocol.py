"""The bodies that go to an engine's `/v1/completions`, and the replies that come back."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import httpx

from paddock.engines.spec import Dialect, ServingSpec
from paddock.errors import InputError
from paddock.prompts.formatter import Stops
from paddock.settings.endpoints import Endpoint
from paddock.submission.request import GenerationParams

Json = dict[str, Any]


@dataclass(frozen=True)
class Target:
    """A model on a server. `url` is the root of an engine, or the base URL of an outside model."""

    url: str
    model: str
    dialect: Dialect = "vllm"
    api_key: str | None = None
    omit_fields: tuple[str, ...] = ()
    max_replies: int | None = None
    # Whose requests these are, so that a server which several submissions share can take turns.
    user: str | None = None
    is_outside: bool = False
    # Apart from `url`, which errors quote, since it may hold a key.
    query: str = ""
    reasoning_effort: str | None = None

    @classmethod
    def serving(cls, url: str, model: str, spec: ServingSpec, user: str | None = None) -> "Target":
        omitted = tuple(spec.omit_fields)
        return cls(url, model, spec.dialect, None, omitted, spec.max_replies, user)

    @classmethod
    def parse(cls, url: str, model: str, api_key: str | None = None) -> "Target":
        """An outside model at a base URL, or at the URL of its completions."""
        root, _, query = url.strip().partition("?")
        root = root.rstrip("/").removesuffix("/completions").removesuffix("/chat")
        root = root if "://" in root else f"http://{root}"
        try:
            parsed = httpx.URL(root)
        except httpx.InvalidURL as error:
            raise InputError(f"`{url}` is not a URL: {error}.") from None
        if parsed.scheme not in ("http", "https") or not parsed.host or "%" in parsed.host:
            raise InputError(f"`{url}` is not an HTTP URL.")
        return cls(root, model, api_key=api_key, is_outside=True, query=query)

    @classmethod
    def declared(cls, endpoint: Endpoint) -> "Target":
        target = cls.parse(endpoint.url, endpoint.model, endpoint.read_key())
        return replace(target, reasoning_effort=endpoint.reasoning_effort)

    @property
    def base_urls(self) -> list[str]:
        """Where OpenAI's routes may be, the likeliest first."""
        if not self.is_outside:
            return [f"{self.url}/v1"]
        path = self.url.split("/", 3)[3:]
        if path and re.search(r"(^|/)(v\d[^/]*|deployments/[^/]+)$", path[0]):
            return [self.url]
        return [self.url, f"{self.url}/v1"] if path else [f"{self.url}/v1", self.url]


@dataclass(frozen=True)
class Sampling:
    params: GenerationParams
    stops: Stops
    n: int = 1
    logprobs: bool = False
    seed: int | None = None
    ignore_eos: bool = False
    schema: Mapping[str, Any] | None = None
    top_logprobs: int | None = None

    @property
    def replies(self) -> int:
        """Greedy replies would all be the same, and vLLM refuses to sample several."""
        return self.n if self.params.temperature else 1


@dataclass(frozen=True)
class Reply:
    text: str
    finish_reason: str | None = None
    mean_logprob: float | None = None
    # In OpenAI's form.
    tool_calls: tuple[Json, ...] = ()
    # It reached its limit of tokens before the model had stopped thinking.
    cut_in_thinking: bool = False
    # Of every token that it wrote, with the likeliest ones, in the form of OpenAI's chat.
    logprobs: list[Json] | None = None


@dataclass(frozen=True)
class Completion:
    replies: list[Reply]
    # Of all replies together.
    tokens: int = 0
    resets: int = 0
    # A responder fills these in: what the model was given, and its length.
    prompt: str = ""
    prompt_tokens: int = 0
    # Of the replies that the caller asked for, if more were sampled.
    used_tokens: int | None = None
    was_cut: bool = False
    # The parts of the request that had no effect.
    ignored: tuple[str, ...] = ()
    max_tokens: int = 0
    # Whether `tokens` includes reasoning that the server does not show.
    has_reasoned: bool = False
    # The member through which a blend answered.
    member: str | None = None


def completion_body(
    target: Target, prompt: list[int], sampling: Sampling, *, stream: bool = False
) -> Json:
    params = sampling.params
    body = {
        "model": target.model,
        "prompt": prompt,
        "add_special_tokens": False,
        "n": sampling.replies,
        "max_tokens": params.max_output_tokens,
        "temperature": params.temperature,
        "top_p": params.top_p,
        # vLLM also takes 0 for off, which SGLang refuses.
        "top_k": params.top_k or -1,
        "min_p": params.min_p,
        "presence_penalty": params.presence_penalty,
        "frequency_penalty": params.frequency_penalty,
        # Sent even if it is off, or vLLM would take it from the repo's generation_config.json.
        "repetition_penalty": params.repetition_penalty,
        "stop": sampling.stops.words,
        "stop_token_ids": sampling.stops.token_ids,
        "ignore_eos": sampling.ignore_eos,
    }
    if sampling.logprobs or sampling.top_logprobs is not None:
        body["logprobs"] = sampling.top_logprobs or 0
    if sampling.stops.shown_tokens:
        body["skip_special_tokens"] = False
    if sampling.schema is not None:
        body["response_format"] = response_format(sampling.schema)
    if target.user:
        body["user"] = target.user
    if sampling.seed is not None:
        body["seed"] = sampling.seed
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return {name: value for name, value in body.items() if name not in target.omit_fields}


def response_format(schema: Mapping[str, Any]) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def scoring_body(target: Target, ids: list[int]) -> Json:
    one_token = Sampling(GenerationParams(temperature=0, max_output_tokens=1), Stops([], []))
    return completion_body(target, ids, one_token) | {"prompt_logprobs": 0}


def read_prompt_logprobs(answer: Json, ids: list[int]) -> list[float] | None:
    if not (entries := answer["choices"][0].get("prompt_logprobs")):
        return None
    pairs = zip(entries[1:], ids[1:], strict=True)
    return [float(entry[str(token)]["logprob"]) for entry, token in pairs]
