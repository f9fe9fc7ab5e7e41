"""Hold replies to a JSON schema, with llguidance."""

import json
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from paddock.model_server.protocol import ApiError


def matcher_for(schema: dict[str, Any], vocabulary: LLTokenizer) -> LLMatcher:
    # With free white space, a small model may write nothing else.
    spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    grammar = json.dumps({"grammars": [{"json_schema": schema | {"x-guidance": spacing}}]})
    if fault := LLMatcher.validate_grammar(grammar, vocabulary):
        raise ApiError(400, f"response_format: {fault}", "response_format")
    return LLMatcher(vocabulary, grammar, log_level=0)


def constrain(scores: Tensor, matchers: list[LLMatcher]) -> Tensor:
    """Rule out, in each row, the tokens that would break its schema."""
    rows = [
        torch.frombuffer(bytearray(each.compute_logit_bias()), dtype=torch.uint8)
        for each in matchers
    ]
    is_ruled_out = torch.stack(rows)[:, : scores.shape[1]] == 0
    return scores.masked_fill(is_ruled_out.to(scores.device), -torch.inf)
