"""What botocore does not retry: a body that breaks off, and a failure inside a 200."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, cast

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    retry_if_result,
    stop_after_attempt,
    wait_incrementing,
)

from paddock.errors import PaddockError
from paddock.store.s3_bucket import NETWORK_HINT

_READ_ATTEMPTS = 6


def rereading(stop: threading.Event, position: Callable[[], int] = lambda: 0) -> Retrying:
    """Retries a read through `body_of`. A try that moved `position` starts the count anew."""
    failures: Counter[int] = Counter()

    def gives_up(_: RetryCallState) -> bool:
        failures[position()] += 1
        return failures[position()] == _READ_ATTEMPTS

    return Retrying(
        retry=retry_if_exception_type(_BrokenBodyError),
        stop=gives_up,
        wait=lambda _: 0.1 * 2.0 ** (failures[position()] + 1),
        sleep=cast("Callable[[float], None]", stop.wait),
        reraise=True,
    )


class _BrokenBodyError(PaddockError):
    pass


@contextlib.contextmanager
def body_of(answer: dict[str, Any], uri: str) -> Iterator[Any]:
    from botocore.exceptions import HTTPClientError, IncompleteReadError
    from urllib3.exceptions import SSLError

    try:
        yield answer["Body"]
    except (HTTPClientError, IncompleteReadError, SSLError) as error:
        raise _BrokenBodyError(f"Cannot read {uri}: {error}.", NETWORK_HINT) from None


def rounds(most: int, again: Callable[[Any], bool]) -> Retrying:
    """Repeats a call while its result calls for that, and returns the last result."""
    return Retrying(
        retry=retry_if_result(again),
        stop=stop_after_attempt(most),
        wait=wait_incrementing(0, 0.2),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
