"""The lengths at which every model is checked, so that costs stay low and latencies compare."""

from paddock.responders.clients.protocol import Reply
from paddock.responders.responder import Overrides, Responder

PROMPT_TOKENS, REPLY_TOKENS = 1024, 64
# Of text with no thinking before it, `REPLY_TOKENS` spell more than this in any script.
_FEW_CHARACTERS = 32


def prompt_tokens(model: Responder) -> int:
    own = (each.request.generation_params.max_input_tokens for each in model.answerers)
    return min(PROMPT_TOKENS, *own)


def short_reply(model: Responder) -> Overrides:
    own = (each.request.generation_params.max_output_tokens for each in model.answerers)
    return Overrides(params={"max_output_tokens": min(REPLY_TOKENS, *own)})


def needs_more_room(model: Responder, reply: Reply) -> bool:
    """Whether thinking used up a short reply, and the submission allows a longer one."""
    own = max(each.request.generation_params.max_output_tokens for each in model.answerers)
    was_thinking = reply.finish_reason == "length" and len(reply.text.strip()) < _FEW_CHARACTERS
    return was_thinking and own > REPLY_TOKENS
