"""Reward models: sequence classifiers that score a reply in its conversation."""

import hashlib
from dataclasses import dataclass
from functools import partial

from paddock.engines.spec import ServingSpec
from paddock.ledger import Ledger
from paddock.ledger.cache import LedgerCache
from paddock.ledger.pool import NO_ARTIFACT
from paddock.ledger.services import Need
from paddock.platforms.service import Service
from paddock.processes.programs import HUB_VARIABLES
from paddock.prompts.chat import Chat
from paddock.prompts.conversation import Conversation
from paddock.responders.clients.client import EngineClient
from paddock.responders.clients.protocol import Reply, Target
from paddock.responders.router import PURPOSE, Router
from paddock.settings import Settings
from paddock.submission.request import Request

LOGPROB = "logprob"


def reward_model_name(requested: str, settings: Settings) -> str:
    if requested != "default":
        return requested
    return settings.reward_models[0] if settings.reward_models else LOGPROB


def used_reward_model(request: Request, settings: Settings) -> str | None:
    """The reward model that picks among its replies, if any does."""
    name = reward_model_name(request.reward_model, settings)
    picks = (
        request.blend.strategy == "best" if request.blend else request.generation_params.best_of > 1
    )
    return name if picks and name != LOGPROB else None


def reward_service(name: str, ledger: Ledger, settings: Settings) -> Service:
    """Define a reward model's service, and record it as asleep unless it is there."""
    folder = settings.models_dir / name if settings.models_dir else None
    is_local = settings.platform == "local"
    spec = ServingSpec(
        image=settings.prepare_image,
        command=["python", "-m", "paddock.model_server.reward"],
        local_command=["{python}", "-m", "paddock.model_server.reward"],
        arguments=[str(folder) if folder and folder.is_dir() else name, "{host}", "{port}"],
        environment={"HF_HUB_OFFLINE": "0"} | ({} if is_local else {"HF_HOME": "/tmp/hub"}),
        secrets=list(HUB_VARIABLES),
    )
    digest = hashlib.sha256(f"{spec} {settings.reward_gpus} {ledger.installation}".encode())
    service = Service(
        name=f"reward-{digest.hexdigest()[:12]}",
        submission_id=name,
        installation=ledger.installation,
        attempt=1,
        artifact_uri=NO_ARTIFACT,
        gpus=settings.reward_gpus,
        serving=settings.serving,
        spec=spec,
    )
    need = Need(NO_ARTIFACT, "reward", 0, service.gpus, service.model_dump(), is_dedicated=True)
    if (
        found := ledger.services.named(service.name).get(service.name)
    ) is None or not found.is_wanted:
        ledger.services.add_asleep(service.name, need)
    return service


async def best_first(
    client: EngineClient,
    reward: "RewardModel | None",
    conversation: Conversation,
    replies: list[Reply],
) -> list[Reply]:
    """Without a reward model, the likeliest is first."""
    # Stopping at once is often the likeliest continuation, and never the best reply.
    said = [reply for reply in replies if reply.text.strip() or reply.tool_calls]
    if reward and len(said) > 1:
        scores = await reward.score(client, conversation, [reply.text for reply in said])
    else:
        scores = [-1e9 if reply.mean_logprob is None else reply.mean_logprob for reply in said]
    order = sorted(range(len(said)), key=lambda index: -scores[index])
    return [said[index] for index in order] + [each for each in replies if each not in said]


@dataclass(frozen=True)
class RewardModel:
    name: str
    services: LedgerCache[Service]
    router: Router

    async def score(
        self, client: EngineClient, conversation: Conversation, replies: list[str]
    ) -> list[float]:
        plain = conversation.plain() if isinstance(conversation, Chat) else conversation
        body = {"conversation": plain.model_dump(include=set(Conversation.model_fields))}
        ask = partial(client.rewards, body=body | {"replies": replies})
        service = await self.services.get(self.name)
        # Even a battle has to wake it.
        before = PURPOSE.set("request")
        try:
            return await self.router.call(
                service.name, self.name, lambda url: ask(Target(url, self.name))
            )
        finally:
            PURPOSE.reset(before)
