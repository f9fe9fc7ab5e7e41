import pytest

from paddock.ledger.tokens import Caller
from tests.pages.reading import browsing, parse, texts
from tests.support.fixtures import put_reports

NAMES = ".board .model a"


def beat(ledger, winner, loser, wins=30, losses=10):
    results = [(winner, loser, "a")] * wins + [(winner, loser, "b")] * losses
    ledger.battles.add_imported(results, "test")


@pytest.fixture
def arena(start_gateway, stub):
    """Gold beats Silver, which beats bronze. New has no battles."""
    gateway = start_gateway(keep=2, min_battles=10)
    ledger, ids = gateway.ledger, {}
    for name, latency in {"bronze": 1, "Gold": 3, "Silver": 2, "New": None}.items():
        ids[name] = gateway.deployed(stub.url, f"acme/{name}", f"team {name[1]}", model_name=name)
        if latency:
            stress, safety = {"percentiles": {"50": latency}}, {"score": latency / 4}
            put_reports(ledger, ids[name], stress=stress, safety=safety)
    beat(ledger, ids["Gold"], ids["Silver"])
    beat(ledger, ids["Silver"], ids["bronze"], wins=31)
    ledger.submissions.deactivate(ids["bronze"], "a test")
    return gateway


def test_an_empty_leaderboard_invites_a_submission(gateway):
    assert texts(parse(browsing(gateway).get("/")), ".empty h2") == ["No models yet"]


def test_a_lucky_newcomer_is_provisional_and_a_source_has_its_own_board(arena):
    ledger = arena.ledger
    ids = {each.model_name: each.id for each in ledger.submissions.summaries()}
    for _ in range(4):
        battle = ledger.battles.open(*ledger.submissions.named([ids["New"], ids["Gold"]]))
        ledger.battles.vote(battle, "a", Caller("app", "app"))
    client = browsing(arena)
    page = parse(client.get("/"))
    assert (texts(page, NAMES)[3], texts(page, "tbody .rank")[3]) == ("New", "")
    assert texts(page, "tbody tr:last-child .tag") == ["Provisional"]
    live = parse(client.get(page.select("#sources a")[-1]["href"]))
    assert texts(live, NAMES)[:2] == ["New", "Gold"]


def test_a_row_has_its_rank_status_and_figures(arena):
    page = parse(browsing(arena).get("/"))
    assert texts(page, "tbody .rank") == ["1", "2", "3", ""]
    assert texts(page, "tbody .status") == ["Deployed", "Deployed", "Inactive", "Deployed"]
    assert texts(page, "tbody tr:first-child .tag") == ["Champion"]
    assert texts(page, "tbody tr:first-child [data-name]")[1:] == ["75%", "3.00 s"]
    assert texts(page, ".mix title")[0] == "Imported: 40"


def test_ratings_are_drawn_inside_their_intervals_and_the_cut_on_the_last_safe_place(arena):
    page = parse(browsing(arena).get("/"))

    def places(selector, attribute):
        return [float(each[attribute].rstrip("%")) for each in page.select(selector)]

    dots = places(".interval circle", "cx")
    assert dots == sorted(dots, reverse=True)
    ends = zip(places("line.range", "x1"), dots, places("line.range", "x2"), strict=True)
    assert [low < dot < high for low, dot, high in ends] == [True] * 3
    assert set(places(".cut", "x1")) == {dots[1]}


def test_a_group_that_no_battle_connects_has_no_rank_and_no_cut(arena, stub):
    beat(arena.ledger, arena.deployed(stub.url, "acme/apart"), "outsider", wins=90)
    [row] = parse(browsing(arena).get("/?q=apart")).select("tbody tr")
    assert texts(row, ".rank, .tag, .cut") == ["", "Group 1"]


def test_each_heading_sorts_both_ways_and_what_has_no_value_comes_last(arena):
    client = browsing(arena)
    orders = {
        "Model": ("bronze Gold New Silver", "Silver New Gold bronze"),
        "Battles": ("Silver bronze Gold New", "New Gold bronze Silver"),
        "Safety": ("Gold Silver bronze New", "bronze Silver Gold New"),
        "Latency": ("bronze Silver Gold New", "Gold Silver bronze New"),
        "Submitted": ("New Silver Gold bronze", "bronze Gold Silver New"),
        "Rating": ("Gold Silver bronze New", "bronze Silver Gold New"),
    }
    page = parse(client.get("/"))
    for heading, both in orders.items():
        for order in both:
            page = parse(client.get(page.thead.find("a", string=heading)["href"]))
            assert " ".join(texts(page, NAMES)) == order, heading


def test_it_filters_by_status_and_by_words(arena):
    client = browsing(arena)
    for query, names in {
        "status=inactive": ["bronze"],
        "q=GOLD": ["Gold"],
        "q=acme/+silver&status=deployed": ["Silver"],
        "q=gold&status=failed": [],
    }.items():
        assert texts(parse(client.get(f"/?{query}")), NAMES) == names
    assert texts(parse(client.get("/?q=silver")), "tbody .rank") == ["2"]


def test_pages_keep_the_view_and_one_past_the_end_is_the_last(arena, monkeypatch):
    monkeypatch.setattr("paddock.gateway.pages.leaderboard.PAGE_SIZE", 3)
    client = browsing(arena)
    following = parse(client.get("/?sort=name")).select_one("[rel=next]")["href"]
    for path in (following, "/?sort=name&page=99"):
        page = parse(client.get(path))
        assert (texts(page, NAMES), page.select("[rel=next]")) == (["Silver"], [])


def test_a_new_model_has_a_verdict_at_once_however_slow_judging_is(arena, stub, monkeypatch):
    monkeypatch.setattr("paddock.arena.throttled_result._QUICK_SECONDS", 0)
    client = browsing(arena)

    def verdict():
        return texts(parse(client.get("/?q=late")), ".state small")

    assert verdict() == []
    arena.deployed(stub.url, "acme/late")
    assert verdict() == ["On trial"]
