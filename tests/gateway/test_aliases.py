import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from paddock.arena.canary import withdraw_failing_candidates
from tests.pages.reading import HOSTILE, browsing, parse, texts
from tests.support.servers import wait_for
from tests.support.stack import HELLO
from tests.support.stub_engine import stub_engine


class Shipping:
    def __init__(self, gateway, old_engine, new_engine):
        self.gateway, self.admin, self.new_engine = gateway, gateway.client(), new_engine
        self.old, self.new = gateway.deployed(old_engine.url), gateway.deployed(new_engine.url)
        self.promote(self.old)

    def promote(self, name, **more):
        return self.admin.put("/aliases/production", json={"submission_id": name, **more})

    def ask(self, **more):
        body = {"model": "production", "messages": [{"role": "user", "content": "Hi"}], **more}
        return self.admin.post("/v1/chat/completions", json=body).raise_for_status()

    def alias(self):
        return self.admin.get("/aliases").json()["aliases"][0]


@pytest.fixture
def shipping(start_gateway, database_url, stub):
    with stub_engine() as other:
        yield Shipping(start_gateway(database_url=database_url, rate_limit=10_000), stub, other)


def test_each_move_is_kept_with_who_and_why(shipping):
    shipping.promote(shipping.new, reason=HOSTILE)
    assert (
        shipping.admin.post("/models/production/predict", json=HELLO).json()["model"]
        == shipping.new
    )
    assert shipping.admin.post("/aliases/production/rollback").is_success
    assert shipping.ask().json()["model"] == shipping.old
    moves = [(m["kind"], m["by"], m["reason"]) for m in shipping.alias()["history"][1:]]
    assert moves == [("promote", "root", HOSTILE), ("rollback", "root", None)]
    assert shipping.admin.post("/aliases/production/rollback").status_code == 409
    page = parse(browsing(shipping.gateway, "eve", "viewer").get("/shipped"))
    assert HOSTILE in texts(page, ".events li")[1]


def test_moves_under_load_fail_no_request_and_a_stream_in_flight_finishes(shipping, stub):
    stub.delay, done = 0.05, threading.Event()

    def load(stream):
        answers = []
        while not done.is_set():
            answers.append(shipping.ask(stream=stream).text)
        return answers

    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(load, stream) for stream in (True, True, False, False)]
        for name in [shipping.new, shipping.old] * 4:
            time.sleep(0.1)
            shipping.promote(name)
        done.set()
    streams, wholes = loads[0].result() + loads[1].result(), loads[2].result() + loads[3].result()
    assert all(each.endswith("[DONE]\n\n") and "error" not in each for each in streams)
    assert {shipping.new in each for each in wholes} == {True, False}


def test_a_share_keeps_each_user_with_one_model_also_when_it_grows(shipping):
    def on_candidate():
        users = map(str, range(120))
        return {u for u in users if shipping.ask(user=u).json()["model"] == shipping.new}

    shipping.promote(shipping.new, share=0.25)
    first = on_candidate()
    assert 15 <= len(first) <= 45
    shipping.promote(shipping.new, share=0.5)
    assert first < on_candidate()


def once_withdrawn(shipping):
    def look():
        withdraw_failing_candidates(shipping.gateway.ledger)
        return not shipping.alias()["candidate"]

    wait_for(look, "the candidate's withdrawal", 10)
    return shipping.alias()


def test_a_failing_candidate_costs_callers_nothing_and_is_taken_out(shipping):
    shipping.promote(shipping.new, share=0.5).raise_for_status()
    shipping.new_engine.status = 500
    assert {shipping.ask(user=str(n)).json()["model"] for n in range(60)} == {shipping.old}
    alias = once_withdrawn(shipping)
    assert (alias["candidate"], alias["history"][-1]["by"]) == (None, "Paddock")
    events = shipping.admin.get(f"/models/{shipping.new}").json()["events"]
    assert "it failed" in events[-1]["reason"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_candidate_that_refuses_what_the_holder_answers_is_taken_out(shipping, stream):
    shipping.promote(shipping.new, share=0.5).raise_for_status()
    shipping.new_engine.status = 400
    assert all(shipping.old in shipping.ask(user=str(n), stream=stream).text for n in range(40))
    assert once_withdrawn(shipping)["history"][-1]["by"] == "Paddock"


def test_a_request_that_both_refuse_does_not_count_against_the_candidate(shipping, stub):
    shipping.promote(shipping.new, share=0.5)
    for number in range(30):
        shipping.ask(user=str(number))
    stub.status = shipping.new_engine.status = 400
    for number in range(30):
        with pytest.raises(httpx.HTTPStatusError, match="400"):
            shipping.ask(user=str(number))
    asyncio.run(shipping.gateway.state.meter.save())
    withdraw_failing_candidates(shipping.gateway.ledger)
    assert shipping.alias()["candidate"] == shipping.new


def test_nothing_takes_down_a_holder_or_the_one_before_it(shipping, monkeypatch):
    shipping.promote(shipping.new)
    submissions = shipping.gateway.ledger.submissions
    for name in (shipping.new, shipping.old):
        for action in ("deactivate", "teardown"):
            refusal = shipping.admin.post(f"/models/{name}/{action}")
            assert (refusal.status_code, "production" in refusal.text) == (409, True)
        assert not submissions.retire(name, 1, "its rating")
    later = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert submissions.retire(shipping.old, 1, "its rating")
    assert submissions.get(shipping.old).keeps_its_weights
    assert "redeploy" in shipping.admin.post("/aliases/production/rollback").text


def test_votes_move_the_champion_with_an_event_and_never_an_alias(shipping):
    old, new, state = shipping.old, shipping.new, shipping.gateway.state
    for rows in ([(old, new, "a")] * 300, [(new, old, "a")] * 900):
        state.ledger.battles.add_imported(rows, "root")
        state.board.refresh()
        state.ledger.aliases.note_champion(state.board.champions()[0])
    assert shipping.admin.get("/leaderboard").json()["champion"] == new
    reason = shipping.admin.get(f"/models/{new}").json()["events"][-1]["reason"]
    assert reason == f"becoming the champion in place of {old}"
    assert shipping.ask().json()["model"] == old
