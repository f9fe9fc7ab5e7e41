"""The labels that say whose a service or a pod is."""

from paddock.platforms.kubernetes.cluster import Json

INSTALLATION = "paddock/installation"
SERVICE = "paddock/service"
ATTEMPT = "paddock/attempt"
ROLE = "paddock/role"
MODEL, PREPARE = "model", "prepare"


def labels(installation: str, service_name: str, attempt: int, role: str) -> dict[str, str]:
    return {
        "app.kubernetes.io/managed-by": "paddock",
        INSTALLATION: installation,
        SERVICE: service_name,
        ATTEMPT: str(attempt),
        ROLE: role,
    }


def selector(installation: str, service_name: str, role: str) -> str:
    return f"{INSTALLATION}={installation},{SERVICE}={service_name},{ROLE}={role}"


def owner(item: Json) -> tuple[str | None, int]:
    """The installation and the attempt. An object without both belongs to no installation."""
    found = item["metadata"].get("labels", {})
    attempt = found.get(ATTEMPT, "")
    return (found.get(INSTALLATION), int(attempt)) if attempt.isdecimal() else (None, 0)


def up_to(items: list[Json], installation: str, attempt: int) -> list[Json]:
    return [item for item in items if owner(item)[0] == installation and owner(item)[1] <= attempt]
