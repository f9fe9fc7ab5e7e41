from fastapi import APIRouter

from paddock.gateway.pages import (
    aliases,
    comparison,
    evaluations,
    gpus,
    leaderboard,
    reference,
    sign_in,
    submission,
    submit,
    talk,
)

router = APIRouter(include_in_schema=False)
for page in (leaderboard, aliases, comparison, submission, evaluations, gpus, submit, talk):
    router.include_router(page.router)
router.include_router(reference.router)
router.include_router(sign_in.router)
