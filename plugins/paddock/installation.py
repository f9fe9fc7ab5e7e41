import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from paddock.engines.declaration import read_declarations
from paddock.engines.registry import get_engine
from paddock.ledger import Ledger, open_ledger
from paddock.platforms.kubernetes.cluster import Cluster, MissingRightError
from paddock.platforms.kubernetes.nodes import Nodes
from paddock.platforms.kubernetes.platform import KubernetesPlatform
from paddock.platforms.local import LocalPlatform
from paddock.platforms.service import Platform
from paddock.settings import Settings, load_settings
from paddock.store.location import Location, open_location


@dataclass
class Installation:
    """What the steps act on: one ledger, its store and its platform."""

    settings: Settings = field(default_factory=load_settings)
    s3_client: Callable[[], Any] | None = None
    kubernetes_client: Callable[[], Any] | None = None

    @cached_property
    def ledger(self) -> Ledger:
        return open_ledger(self.settings)

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.settings.namespace, self.kubernetes_client)

    @cached_property
    def platform(self) -> Platform:
        if self.settings.platform == "kubernetes":
            return KubernetesPlatform(self.cluster, self.settings)
        return LocalPlatform(self.settings.home, self.location)

    def nodes(self) -> Nodes:
        """Empty on one machine, and where they may not be listed."""
        if self.settings.platform == "kubernetes" and self.settings.node_check:
            with contextlib.suppress(MissingRightError):
                return Nodes(self.cluster.nodes(), self.settings)
        return Nodes([], self.settings)

    def location(self, uri: str) -> Location:
        return open_location(uri, self.s3_client)

    @cached_property
    def store(self) -> Location:
        return self.location(self.settings.store_uri).child("artifacts")

    def store_of(self, engine: str | None) -> Location:
        spec = get_engine(engine or self.settings.default_engine, self.settings).prepare_spec()
        return self.location(spec.store).child("artifacts") if spec.store else self.store

    def engine_stores(self) -> list[Location]:
        """The stores that custom engines have besides `store`."""
        stores = map(self.store_of, read_declarations(self.settings.engines_file))
        return list({each.uri: each for each in stores if each.uri != self.store.uri}.values())
