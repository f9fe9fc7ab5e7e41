"""Adapters that are served on the service of their base."""

import asyncio
import signal
from functools import partial

import pytest

from paddock.prompts.conversation import Conversation
from paddock.responders.clients.client import EngineClient, EngineError
from paddock.responders.opening import Responders
from paddock.serving.services import definition_of
from tests.lifecycle.test_lifecycle import tear_down
from tests.lifecycle.test_sharing import server
from tests.support.fixtures import reconciling
from tests.support.models import write_adapter
from tests.support.servers import wait_for
from tests.support.stack import HELLO

pytestmark = pytest.mark.slow


def deploy_adapter(pipeline, repo, **config):
    if not (pipeline.models / "acme/tiny").exists():
        pipeline.model()
    write_adapter(pipeline.models / repo, "acme/tiny", **config)
    return pipeline.deploy(repo, adapter_mode="serve", quantization_mode="none")


def reply(pipeline, submission):
    async def ask():
        responder = Responders(pipeline.ledger, pipeline.installation.settings).open(submission)
        async with EngineClient(10) as client:
            return await responder.answer(client, Conversation.parse(HELLO))

    return asyncio.run(ask()).replies[0].text.strip()


def test_adapters_and_their_base_share_a_server_that_gets_them_back(pipeline):
    first, second = (deploy_adapter(pipeline, f"acme/lora-{n}") for n in range(2))
    base, process = pipeline.deploy(quantization_mode="none"), server(pipeline, first)
    wanted = [f"I am {first.adapter_name}.", f"I am {second.adapter_name}.", "Hello there."]
    assert (len(pipeline.services()), len(pipeline.artifacts())) == (1, 3)
    assert [reply(pipeline, each) for each in (first, second, base)] == wanted

    tear_down(pipeline, first)
    assert (server(pipeline, second), len(pipeline.artifacts())) == (process, 2)
    process.send_signal(signal.SIGKILL)
    wait_for(lambda: not server(pipeline, second), "its death")
    with reconciling(pipeline.installation):
        wait_for(lambda: server(pipeline, second), "its restart")
        look = partial(
            pipeline.installation.platform.observe_adapter, definition_of(second.service)
        )
        wait_for(lambda: look(second.adapter_name).state == "ready", "its return")
    assert reply(pipeline, second) == wanted[1]
    with pytest.raises(EngineError, match="404"):
        reply(pipeline, first)

    tear_down(pipeline, base), tear_down(pipeline, second)
    assert (pipeline.services(), pipeline.artifacts()) == ([], [])


def test_an_adapter_that_no_engine_can_load_is_merged_and_says_why(pipeline):
    merged = deploy_adapter(pipeline, "acme/lora", rank_pattern={"(k|v)_proj": 4})
    assert merged.adapter_name is None
    assert "So it is merged" in merged.checkpoint["warnings"][0]
