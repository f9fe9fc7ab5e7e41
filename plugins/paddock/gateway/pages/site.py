from fastapi import APIRouter

from paddock.gateway.pages import (
    aliases,
    comparison,
    gate,
    leaderboard,
    reference,
    sign_in,
    submission,
    submit,
    talk,
)

router = APIRouter(include_in_schema=False)
for page in (leaderboard, aliases, comparison, submission, gate, submit, talk, reference, sign_in):
    router.include_router(page.router)
