import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, insert, select

from paddock.ledger import schema
from tests.support.needs import shared_data
from tests.support.servers import wait_for
from tests.support.stack import HELLO
from tests.support.stub_engine import stub_engine


@pytest.fixture
def engines():
    with stub_engine(replies=[" good"]) as good, stub_engine(replies=["bad"]) as bad:
        yield good, bad


@pytest.fixture
def models(gateway, engines):
    return [gateway.deployed(engine.url) for engine in engines]


def hold(client):
    return client.post("/battles", json=HELLO).raise_for_status().json()


def vote(client, battle, winner):
    return client.post(f"/battles/{battle['battle_id']}/vote", json={"winner": winner})


def side_of(battle, reply):
    return next(side for side, text in battle["replies"].items() if text == reply)


def board(gateway):
    return {r["submission_id"]: r for r in gateway.client().get("/leaderboard").json()["models"]}


def stored_battles(gateway):
    with gateway.ledger.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(schema.battles))


def test_battles_are_blind_in_random_order_and_their_votes_rank_the_models(gateway, models):
    client, sides = gateway.client("app", "app"), set()
    for _ in range(30):
        battle = hold(client)
        assert (set(battle), set(battle["replies"].values())) == (
            {"battle_id", "replies"},
            {"good", "bad"},
        )
        sides.add(side := side_of(battle, "good"))
        assert vote(client, battle, side).json()["models"][side] == models[0]
    vote(client, hold(client), "tie")
    good, bad = board(gateway).values()
    assert (sides, good["submission_id"]) == ({"a", "b"}, models[0])
    assert (good["num_battles"], good["num_wins"], good["win_ratio"]) == (31, 30.5, 30.5 / 31)
    assert bad["celo_rating"] < good["celo_interval"][0] < good["celo_rating"]
    assert good["vote_sources"] == {"live": 31}


def test_both_models_are_asked_at_once(gateway, engines, models):
    meeting = threading.Barrier(2, timeout=30)
    for engine in engines:
        engine.answer = lambda body: [f"arrival {meeting.wait()}"]
    assert set(hold(gateway.client())["replies"].values()) == {"arrival 0", "arrival 1"}


def test_a_battle_takes_one_vote(gateway, models):
    client = gateway.client("app", "app")
    battle = hold(client)
    codes = [vote(client, battle, w).status_code for w in ("left", "a", "a", "b", "tie")]
    assert codes == [422, 200, 200, 409, 409]
    assert vote(client, {"battle_id": "nothing"}, "a").status_code == 404
    assert [record["num_battles"] for record in board(gateway).values()] == [1, 1]


def test_a_developers_vote_on_their_own_model_is_not_counted(gateway, models):
    for name, counted in (("ada", False), ("bob", True)):
        client = gateway.client(name, "developer")
        assert vote(client, hold(client), "a").json()["counted"] is counted
    assert board(gateway)[models[0]]["num_battles"] == 1


def test_a_failed_side_means_no_battle_and_counts_against_its_health(gateway, engines, models):
    engines[1].status = 500
    response = gateway.client().post("/battles", json=HELLO)
    assert (response.status_code, stored_battles(gateway)) == (502, 0)
    good, bad = (board(gateway)[name] for name in models)
    assert (good["health"], bad["health"]["failed_battles"], bad["celo_rating"]) == (None, 1, None)
    assert "CUDA out of memory" in bad["health"]["last_error"]
    gateway.deployed(engines[0].url)
    gateway.state.matchmaker.clear()
    assert all(hold(gateway.client())["replies"]["a"] == "good" for _ in range(10))


def test_a_battle_needs_two_deployed_models_and_sees_a_change_at_once(gateway, stub):
    name, client = gateway.deployed(stub.url), gateway.client()
    assert client.post("/battles", json=HELLO).status_code == 409
    gateway.deployed(stub.url)
    assert client.post("/battles", json=HELLO).status_code == 200
    client.post(f"/models/{name}/deactivate")
    assert client.post("/battles", json=HELLO).status_code == 409


def test_a_model_that_is_being_profiled_sits_out_or_else_interrupts_its_profile(
    gateway, engines, models
):
    third, client = gateway.deployed(engines[0].url), gateway.client()
    row = {"submission_id": models[1], "name": "profile", "run_id": "r"}
    with gateway.ledger.database.write() as connection:
        connection.execute(insert(schema.reports).values(**row, held_until=time.time() + 600))

    def interrupted():
        with gateway.ledger.database.read() as connection:
            return connection.scalar(select(schema.reports.c.interrupted_at)) is not None

    for _ in range(10):
        hold(client)
    assert (engines[1].bodies, interrupted()) == ([], False)
    client.post(f"/models/{third}/deactivate")
    assert "bad" in hold(client)["replies"].values()
    assert interrupted()


def upload(gateway, text):
    return gateway.client().post("/admin/battles/import", content=text)


def test_an_import_is_all_or_nothing_and_adds_nothing_the_second_time(gateway, models):
    good, bad = models
    text = f"left,right,winner\n{good},{bad},left\n{bad},gpt,tie\n"
    refusal = upload(gateway, f"{text}{good},{bad},maybe\n")
    assert (refusal.status_code, stored_battles(gateway)) == (422, 0)
    assert "line 4" in refusal.json()["detail"]
    answer = upload(gateway, text).json()
    assert (answer["battles"], answer["imported"], answer["outside_models"]) == (2, 2, ["gpt"])
    resaved = text.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig")
    assert (upload(gateway, resaved).json()["imported"], stored_battles(gateway)) == (0, 2)
    assert board(gateway)[bad]["vote_sources"] == {"import": 2}


@pytest.mark.slow
def test_stored_battles_rate_as_their_file_does(start_gateway, database_url):
    from paddock.arena.battle_files import read_battles, tally_of
    from paddock.arena.rating import rate

    data = shared_data("battles/llmfao-crowd-comparisons.csv").read_bytes()
    gateway = start_gateway(database_url=database_url)
    gateway.token("root", "admin")
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(upload, [gateway] * 2, [data] * 2))
    assert sorted(answer.json()["imported"] for answer in answers) == [0, 8931]
    stored = gateway.state.board.standings().ratings
    for name, expected in rate(tally_of(read_battles(data, "file"))).items():
        assert stored[name].rating == pytest.approx(expected.rating, abs=0.01)
        assert stored[name].num_wins == expected.num_wins


def test_the_leaderboard_keeps_unconnected_models_apart_and_unrated_ones_last(gateway, stub):
    first, second, third, apart, unrated = (gateway.deployed(stub.url) for _ in range(5))
    results = [(first, second, "a"), (second, third, "a")] + [(apart, "x", "a")] * 50
    gateway.ledger.battles.add_imported([*results, ("x", "y", "a"), ("y", "z", "a")], "test")
    groups = {name: record["celo_group"] for name, record in board(gateway).items()}
    assert list(groups.items()) == [
        (first, 0),
        (second, 0),
        (third, 0),
        (apart, 1),
        (unrated, None),
    ]
    page = gateway.client().get("/leaderboard", params={"limit": 1, "offset": 1}).json()
    assert (page["models"][0]["submission_id"], page["total"]) == (second, 5)


def test_slow_ratings_are_redone_in_the_background(gateway, models, monkeypatch):
    monkeypatch.setattr("paddock.arena.throttled_result._QUICK_SECONDS", 0)
    monkeypatch.setattr("paddock.arena.throttled_result._DUTY", float("inf"))
    before = gateway.state.board.standings()
    gateway.ledger.battles.add_imported([(*models, "a")], "test")
    assert before.ratings == {}
    wait_for(lambda: board(gateway)[models[0]]["num_battles"] == 1, "the new ratings")


def judged(gateway, **options):
    return gateway.client().post("/battles/judge", json={"conversation": HELLO, **options})


@pytest.mark.parametrize(
    ("verdict", "winner"),
    [
        (lambda material: "A" if material["A"] == "good" else "<think>A?</think> **B**.", "good"),
        (lambda material: "Verdict: a", None),
        (lambda material: "TIE", None),
    ],
    ids=["fair", "favours-the-first", "undecided"],
)
def test_an_endpoint_judges_in_both_orders(gateway, models, stub, verdict, winner):
    stub.answer = lambda body: [verdict(json.loads(body["messages"][1]["content"]))]
    answer = judged(gateway, judge="big", judge_url=f"{stub.url}/v1").json()
    assert (answer["replies"].get(answer["winner"]), len(stub.bodies)) == (winner, 2)
    assert board(gateway)[models[0]]["vote_sources"] == {"judge:big": 1}


def test_a_judge_that_gives_no_verdict_casts_no_vote(gateway, models, stub):
    stub.replies = ["A fine question, and hard to answer."]
    response = judged(gateway, judge="big", judge_url=stub.url)
    assert (response.status_code, board(gateway)[models[0]]["num_battles"]) == (502, 0)
    assert "A fine question" in response.json()["detail"]
    assert "PADDOCK_REWARD_MODELS" in judged(gateway).json()["detail"]
    assert judged(gateway, judge="/etc").status_code == 422


@pytest.mark.slow
def test_a_real_reward_model_picks_among_replies_and_judges_battles(
    start_gateway, engines, reward_services
):
    gateway = start_gateway(reward_models="cross-encoder/ms-marco-MiniLM-L6-v2")
    reward_services()
    fitting, noise = "Paris is the capital of France.", "zebra 7 ## of qq"
    engines[0].replies, engines[1].replies = [noise, fitting, noise], [noise]
    good, _ = (gateway.deployed(engine.url) for engine in engines)
    question = {"chat_history": [{"sender": "user", "message": "What is France's capital?"}]}
    client = gateway.client()
    with ThreadPoolExecutor(6) as pool:
        url = f"/models/{good}/predict"
        answers = list(pool.map(lambda _: client.post(url, json=question).json(), range(6)))
    assert [answer["predictions"] for answer in answers] == [[fitting]] * 6
    assert "logprobs" not in engines[0].bodies[0]
    answer = judged(gateway, conversation=question).json()
    assert answer["models"][answer["winner"]] == good
