"""A loaded model: its runner, its tokenizer, and the limits that requests must keep."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import torch
from llguidance import LLTokenizer
from llguidance.hf import from_tokenizer
from transformers import AutoConfig, AutoTokenizer

from paddock.errors import InputError
from paddock.model_server import cpu
from paddock.model_server.network import load_network
from paddock.model_server.protocol import MODEL_DEFAULTS, ApiError, CompletionRequest
from paddock.model_server.runners import Runner, runner_for

log = logging.getLogger(__name__)

# What vLLM assumes of a model whose config names no limit.
DEFAULT_CONTEXT = 2048


@dataclass(frozen=True)
class LoadedModel:
    runner: Runner[Any]
    tokenizer: Any
    vocabulary: int
    context: int
    eos_ids: frozenset[int]
    defaults: dict[str, Any]
    cache_tokens: int

    @cached_property
    def grammar_vocabulary(self) -> LLTokenizer:
        size, ends = max(self.vocabulary, len(self.tokenizer)), sorted(self.eos_ids)
        return from_tokenizer(self.tokenizer, size, ends or None)

    def decode(self, ids: Sequence[int], /, *, skip_special_tokens: bool) -> str:
        text: str = self.tokenizer.decode(
            list(ids), skip_special_tokens=skip_special_tokens, clean_up_tokenization_spaces=False
        )
        return text

    def prompt_ids(self, request: CompletionRequest) -> list[int]:
        """The request's prompt as tokens, once it is known that the model can take the request."""
        ids: list[int] = (
            self.tokenizer.encode(
                request.prompt, add_special_tokens=request.add_special_tokens, verbose=False
            )
            if isinstance(request.prompt, str)
            else request.prompt
        )
        if not ids:
            raise ApiError(400, "prompt: it has no tokens", "prompt")
        if len(ids) >= self.context:
            raise ApiError(
                400,
                f"This model's maximum context length is {self.context} tokens, and the prompt's "
                f"{len(ids)} leave no room for a reply.",
                "prompt",
            )
        for field, tokens in (("prompt", ids), ("stop_token_ids", request.stop_token_ids)):
            for token in tokens:
                if not 0 <= token < self.vocabulary:
                    reason = f"token id {token} is out of vocabulary (0 to {self.vocabulary - 1})"
                    raise ApiError(400, f"{field}: {reason}", field)
        return ids

    def warm_up(self) -> None:
        """Run a prompt and a step, so that a model that cannot do so never looks healthy."""
        cache = self.runner.open(1)
        self.runner.forward([(cache, [0])])
        self.runner.keep(cache, [0, 0])
        [logits] = self.runner.forward([(cache, [0, 0])])
        if not logits.amax().isfinite():
            raise ValueError("its first forward pass gave NaN or infinite logits")


def load_model(folder: Path, max_model_len: int | None = None) -> LoadedModel:
    config = AutoConfig.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    text = config.get_text_config()
    context = _context(text, max_model_len)
    tokenizer = _load_tokenizer(folder)
    file = folder / "generation_config.json"
    generation = json.loads(file.read_bytes()) if file.is_file() else {}
    eos_ids = _ids(tokenizer.eos_token_id) | _ids(
        generation.get("eos_token_id", vars(config).get("eos_token_id"))
    )
    if "eos_token_id" not in generation:
        eos_ids |= _ids(vars(text).get("eos_token_id"))

    cpu.limit_threads()
    sixteen_bit = config.dtype in (torch.bfloat16, torch.float16)
    network = load_network(folder, config)
    runner = runner_for(network)
    if runner.packs and sixteen_bit and not getattr(network, "is_quantized", False):
        cpu.halve_linears(network)
    log.info(
        "Loaded %s in %s on %s, with a context of %d tokens; concurrent requests %s",
        type(network).__name__,
        str(network.dtype).removeprefix("torch."),
        network.device,
        context,
        "share each forward pass" if runner.packs else "take turns",
    )
    return LoadedModel(
        runner=runner,
        tokenizer=tokenizer,
        vocabulary=text.vocab_size,
        context=context,
        eos_ids=frozenset(token for token in eos_ids if 0 <= token < text.vocab_size),
        defaults={
            key: generation[key] for key in MODEL_DEFAULTS if generation.get(key) is not None
        },
        cache_tokens=_cache_tokens(network),
    )


def _load_tokenizer(folder: Path) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(
        folder, local_files_only=True, trust_remote_code=False
    )
    # Without its files, transformers makes an empty tokenizer and says nothing.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError("it has no tokenizer files")
    # The first call clears any saved truncation, which is unsafe once threads share the tokenizer.
    tokenizer.encode("")
    return tokenizer


def _ids(value: int | list[int] | None) -> set[int]:
    return {value} if isinstance(value, int) else set(value or ())


def _context(text: Any, asked: int | None) -> int:
    limit: int | None = getattr(text, "max_position_embeddings", None)
    if asked and limit and asked > limit:
        raise InputError(f"--max-model-len is {asked}, but the model's context is {limit} tokens.")
    return asked or limit or DEFAULT_CONTEXT


def _cache_tokens(network: Any) -> int:
    """How many tokens' keys and values fit in half of the memory that is free."""
    if network.device.type == "cuda":
        devices = {weight.device for weight in network.parameters() if weight.is_cuda}
        free = min(torch.cuda.mem_get_info(device)[0] for device in devices) * len(devices)
    else:
        free = psutil.virtual_memory().available
    text = network.config.get_text_config()
    heads = getattr(text, "num_attention_heads", None) or 1
    width = getattr(text, "head_dim", None) or text.hidden_size // heads
    key_heads = getattr(text, "num_key_value_heads", None) or heads
    per_token = 2 * text.num_hidden_layers * key_heads * width * network.dtype.itemsize
    return int(free // 2 // per_token)
