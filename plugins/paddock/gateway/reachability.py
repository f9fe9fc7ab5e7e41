"""Which deployed models' servers are gone, so that pages do not show them as well."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from paddock.gateway.throttled_result import ThrottledResult
from paddock.ledger import Ledger

_FRESH_SECONDS, _PATIENCE_SECONDS = 3, 0.5


def _refuses(endpoint: str) -> bool:
    """A slow answer may come from a busy server."""
    url = urlsplit(endpoint)
    address = (url.hostname, url.port or (443 if url.scheme == "https" else 80))
    try:
        socket.create_connection(address, _PATIENCE_SECONDS).close()
    except OSError as error:
        return not isinstance(error, TimeoutError)
    return False


def unreachable_models(ledger: Ledger) -> ThrottledResult[set[str]]:
    def look() -> set[str]:
        services = [each for each in ledger.services.running() if each.endpoint]
        with ThreadPoolExecutor(16) as pool:
            refusals = pool.map(_refuses, [str(each.endpoint) for each in services])
        return {
            name
            for each, is_gone in zip(services, refusals, strict=True)
            if is_gone
            for name in each.holders
        }

    return ThrottledResult(lambda: time.monotonic() // _FRESH_SECONDS, look)
