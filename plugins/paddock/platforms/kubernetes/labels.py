"""The labels that say whose a service or a pod is."""

from paddock.platforms.kubernetes.cluster import PODS, Cluster, Json, Kind

INSTALLATION = "paddock/installation"
SERVICE = "paddock/service"
ATTEMPT = "paddock/attempt"
ROLE = "paddock/role"
MODEL, PREPARE, CACHE_CLEANER, ADAPTERS = "model", "prepare", "cache-cleaner", "adapters"


def labels(installation: str, service_name: str, attempt: int, role: str) -> dict[str, str]:
    return {
        "app.kubernetes.io/managed-by": "paddock",
        INSTALLATION: installation,
        SERVICE: service_name,
        ATTEMPT: str(attempt),
        ROLE: role,
    }


def owner(item: Json) -> tuple[str | None, int]:
    """The installation and the attempt. An object without both belongs to no installation."""
    found = item["metadata"].get("labels", {})
    attempt = found.get(ATTEMPT, "")
    return (found.get(INSTALLATION), int(attempt)) if attempt.isdecimal() else (None, 0)


def _up_to(items: list[Json], installation: str, attempt: int) -> list[Json]:
    return [item for item in items if owner(item)[0] == installation and owner(item)[1] <= attempt]


def own(cluster: Cluster, kind: Kind, name: str, installation: str, attempt: int) -> list[Json]:
    """The object of that name, unless it is another installation's or a later attempt's."""
    found = cluster.get(kind, name)
    return _up_to([found] if found else [], installation, attempt)


def own_pods(cluster: Cluster, name: str, installation: str, attempt: int, role: str) -> list[Json]:
    selector = f"{INSTALLATION}={installation},{SERVICE}={name},{ROLE}={role}"
    return _up_to(cluster.items(cluster.path(PODS), selector), installation, attempt)
