import pytest

from tests.support.stack import HELLO


@pytest.fixture
def gateway(start_gateway):
    return start_gateway(min_battles=5)


@pytest.fixture
def models(gateway, stub):
    return gateway.deployed(stub.url), gateway.deployed(stub.url, developer="bob")


def upload(gateway, winner, loser, times):
    text = "left,right,winner\n" + f"{winner},{loser},left\n" * times
    return gateway.client().post("/admin/battles/import", content=text).json()


def change(gateway, batch, action):
    return gateway.client().post(f"/admin/batches/{batch}/{action}").raise_for_status().json()


def board(gateway, **query):
    return gateway.client().get("/leaderboard", params=query).json()


def test_the_champion_follows_a_voiding_and_a_restoring_at_once(gateway, models):
    def champions():
        chat = {"model": "champion", "messages": [{"role": "user", "content": "Hi"}]}
        answer = gateway.client().post("/v1/chat/completions", json=chat).json()
        return {answer["model"], board(gateway)["champion"]}

    good, bad = models
    upload(gateway, good, bad, 8)
    wrong = upload(gateway, bad, good, 20)["batch"]
    for action, champion in (("restore", bad), ("void", good), ("restore", bad)):
        change(gateway, wrong, action)
        assert champions() == {champion}
    gateway.ledger.submissions.deactivate(good, "it lost")
    assert change(gateway, wrong, "void")["retired_since"] == [good]


def test_another_copy_notices_a_batch_swapped_for_one_as_large(gateway, models):
    wrong = upload(gateway, *reversed(models), 8)["batch"]
    assert board(gateway)["champion"] == models[1]
    gateway.ledger.batches.set_voided(wrong, True, "root")
    gateway.ledger.battles.add_imported([(*models, "a")] * 8, "root")
    assert board(gateway)["champion"] == models[0]


def test_the_leaderboard_can_be_seen_by_source(gateway, models):
    upload(gateway, *models, 8)
    battle = gateway.ledger.battles.open(*gateway.ledger.submissions.named(models))
    gateway.client().post(f"/battles/{battle}/vote", json={"winner": "b"})
    tops = {s: board(gateway, source=s)["models"][0] for s in ("import", "live", "judge")}
    found = [(top["submission_id"], top["num_battles"]) for top in tops.values()]
    assert found == [(models[0], 8), (models[1], 1), (models[1], 0)]
    assert "import, live" in board(gateway, source="imprt")["hint"]


def test_an_import_counts_a_stray_spelling_for_its_submission(gateway, models):
    answer = upload(gateway, models[0].upper(), "GPT", 2)
    assert answer["joined_names"] == {models[0].upper(): models[0]}
    assert upload(gateway, "gpt", models[0], 1)["outside_models"] == ["GPT"]
    assert board(gateway)["models"][0]["num_battles"] == 3


def test_no_text_is_stored_unless_a_setting_asks_for_it(gateway, models, home):
    client = gateway.client()
    battle = client.post("/battles", json=HELLO | {"memory": "a secret"}).json()["battle_id"]
    client.post(f"/battles/{battle}/vote", json={"winner": "a"})
    stored = b"".join(path.read_bytes() for path in home.glob("ledger.db*"))
    assert (battle.encode() in stored, b"a secret" in stored) == (True, False)
    assert "KEEP_BATTLE_TEXT_DAYS" in client.get("/admin/battles").json()["hint"]
