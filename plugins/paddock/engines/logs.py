"""The lines of a server's log that tell why it has failed."""

import re
from collections.abc import Sequence

# Reading this many is enough to reach the cause.
LINES_TO_READ = 150
_POINTS_BACK = "See root cause above"
_FRAME = re.compile(r"(\(\w+ pid=\d+\) )?(ERROR [^\]]*\] )?(  |Traceback \(most recent)")


def telling_lines(lines: Sequence[str], count: int = 20) -> list[str]:
    """The last ones. vLLM ends with a long traceback that only points back, so frames make way."""
    if any(_POINTS_BACK in line for line in lines):
        lines = [line for line in lines if not _FRAME.match(line)]
    return list(lines[-count:])
