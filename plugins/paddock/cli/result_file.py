"""How a command that runs in a pod tells Paddock why it failed."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from paddock.errors import PaddockError, PermanentError

# Kubernetes keeps this much of a pod's termination message.
RESULT_BYTES = 4096


@contextlib.contextmanager
def failure_reported(result_file: Path | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if result_file:
            # The error on its way up matters more than a failure to write it down.
            with contextlib.suppress(OSError):
                result_file.write_text(_error_document(error))
        raise


def _error_document(error: Exception) -> str:
    known = error if isinstance(error, PaddockError) else PaddockError(repr(error))
    limit = RESULT_BYTES
    while True:
        fields = {
            "message": known.message[:limit],
            "hint": known.hint and known.hint[:limit],
            "permanent": isinstance(error, PermanentError),
        }
        if len(document := json.dumps({"error": fields})) < RESULT_BYTES:
            return document
        limit = limit * 3 // 4
