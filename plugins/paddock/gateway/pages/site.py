from fastapi import APIRouter

from paddock.gateway.pages import (
    aliases,
    gate,
    leaderboard,
    reference,
    sign_in,
    submission,
    submit,
    talk,
)

router = APIRouter(include_in_schema=False)
for page in (leaderboard, aliases, submission, gate, submit, talk, reference, sign_in):
    router.include_router(page.router)
