"""The ceiling on awake services: in GPUs, or else in replicas."""

from dataclasses import dataclass
from typing import Self

import psutil
from sqlalchemy import Connection, select

from paddock.ledger.schema import services
from paddock.settings import Settings

# A reward model's service has no artifact. Its caller holds a place already, and must not wait.
NO_ARTIFACT = ""
_BYTES_PER_SERVICE, _FEWEST_SERVICES = 4 * 2**30, 3


@dataclass(frozen=True)
class Pool:
    max_gpus: int | None = None
    max_services: int | None = None
    # False on one machine with no ceiling on GPUs, which may well have none.
    counts_gpus: bool = True

    @classmethod
    def of(cls, settings: Settings) -> Self:
        is_local, most = settings.platform == "local", settings.max_awake_services
        if is_local and most is None:
            most = max(psutil.virtual_memory().total // _BYTES_PER_SERVICE, _FEWEST_SERVICES)
        return cls(settings.max_gpus, most, counts_gpus=not is_local or bool(settings.max_gpus))

    def takes_gpus(self, replica_gpus: int) -> bool:
        """Whether such a replica counts against `max_gpus`, and not against `max_services`."""
        return self.counts_gpus and replica_gpus > 0

    def ceiling(self, replica_gpus: int) -> int | None:
        return self.max_gpus if self.takes_gpus(replica_gpus) else self.max_services

    def cost(self, replica_gpus: int, artifact_uri: str) -> int:
        """What one replica takes of its ceiling."""
        return replica_gpus if self.takes_gpus(replica_gpus) else int(artifact_uri != NO_ARTIFACT)

    def has_room(self, connection: Connection, replica_gpus: int, cost: int) -> bool:
        if (ceiling := self.ceiling(replica_gpus)) is None or not cost:
            return True
        columns = services.c["replica_gpus", "artifact_uri", "held_replicas"]
        held = connection.execute(select(*columns).where(services.c.held_replicas > 0))
        return cost <= ceiling - sum(
            self.cost(gpus, uri) * replicas
            for gpus, uri, replicas in held
            if self.takes_gpus(gpus) == self.takes_gpus(replica_gpus)
        )
