"""A grid of requests: one request, with every combination of some fields' values."""

import copy
import csv
import itertools
import math
from typing import Any

from paddock.errors import InputError

MAX_GRID = 64


def _axis(typed: str) -> tuple[str, list[str]]:
    path, is_set, listed = typed.partition("=")
    [row] = csv.reader([listed.replace("\n", " ")], skipinitialspace=True)
    values = list(dict.fromkeys(value.strip() for value in row))
    if not (path.strip() and is_set and values and all(values)):
        raise InputError(f"`{typed}` is no field with values.", "Write `field=first,second`.")
    return path.strip(), values


def _put(request: dict[str, Any], path: str, value: str) -> None:
    *parents, name = path.split(".")
    for parent in parents:
        request[parent] = request.get(parent) or {}
        if not isinstance(request := request[parent], dict):
            raise InputError(f"`{parent}` has no field `{name}` to vary.")
    request[name] = value


def grid(request: dict[str, Any], typed: list[str]) -> list[dict[str, Any]]:
    """Each of `typed` is like `generation_params.temperature=0.7,0.9`."""
    if len(axes := dict(map(_axis, typed))) < len(typed):
        raise InputError("Give all of a field's values in one --vary.")
    if (size := math.prod(map(len, axes.values()))) > MAX_GRID:
        raise InputError(f"That grid has {size:,} requests, and the most is {MAX_GRID}.")
    requests = []
    for values in itertools.product(*axes.values()):
        requests.append(varied := copy.deepcopy(request))
        for path, value in zip(axes, values, strict=True):
            _put(varied, path, value)
    return requests
