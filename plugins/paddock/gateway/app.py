import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version

from fastapi import FastAPI

from paddock.gateway.bodies import LargeBodies
from paddock.gateway.chores import doing_chores
from paddock.gateway.failures import handle_failures
from paddock.gateway.metrics import MetricsMiddleware
from paddock.gateway.pages import site
from paddock.gateway.pages.preview import Previews
from paddock.gateway.routes import (
    aliases,
    arena,
    batches,
    battles,
    compare,
    completions,
    gates,
    judging,
    models,
    openai,
    operations,
    services,
    tokens,
)
from paddock.gateway.state import Gateway
from paddock.settings import Settings


def create_app(settings: Settings) -> FastAPI:
    gateway, previews = Gateway(settings), Previews(settings)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with gateway.client, doing_chores(gateway):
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
        openai,
        models,
        completions,
        battles,
        services,
        aliases,
        compare,
        judging,
        gates,
        batches,
        arena,
        tokens,
        operations,
        site,
    ):
        app.include_router(routes.router)
    return app
