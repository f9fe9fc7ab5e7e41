import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version

from fastapi import FastAPI

from paddock.gateway.api import (
    aliases,
    arena,
    batches,
    battles,
    compare,
    evaluations,
    judging,
    models,
    operations,
    services,
    sets,
    tokens,
)
from paddock.gateway.api.bodies import LargeBodies
from paddock.gateway.api.failures import handle_failures
from paddock.gateway.api.v1 import chat, completions, responses
from paddock.gateway.pages import site
from paddock.gateway.pages.preview import Previews
from paddock.gateway.state import Gateway
from paddock.gateway.traffic.metrics import MetricsMiddleware
from paddock.settings import Settings


def create_app(settings: Settings) -> FastAPI:
    gateway, previews = Gateway(settings), Previews(settings)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with gateway.client, gateway.meter.saving():
            yield
        previews.close()

    # FastAPI's own documentation routes take no token and load scripts from a CDN.
    app = FastAPI(
        title="Paddock", version=version("airflow-paddock"), lifespan=lifespan, openapi_url=None
    )
    app.state.gateway, app.state.previews = gateway, previews
    app.state.large_bodies = LargeBodies()
    app.add_middleware(MetricsMiddleware, metrics=gateway.metrics)
    handle_failures(app)
    # Routes are tried in order, so the pages come last.
    for routes in (
        chat,
        models,
        completions,
        responses,
        battles,
        services,
        aliases,
        compare,
        judging,
        sets,
        evaluations,
        batches,
        arena,
        tokens,
        operations,
        site,
    ):
        app.include_router(routes.router)
    return app
