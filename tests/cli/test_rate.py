import pytest

from tests.support.command import paddock, paddock_json

pytestmark = pytest.mark.slow


@pytest.fixture
def votes(tmp_path):
    path = tmp_path / "votes.csv"
    rows = "a,b,left\n" * 300 + "a,b,right\n" * 100 + "x,[red]y,tie\n" * 10
    path.write_text("left,right,winner\n" + rows)
    return path


def test_rate_lists_models_best_first_with_their_verdicts(votes):
    models = paddock_json("rate", votes, "--keep", 1, env={"PADDOCK_MAX_RETIREMENTS": "0"})[
        "models"
    ]
    fields = ("name", "num_battles", "num_wins", "retire", "group")
    assert [tuple(map(model.get, fields)) for model in models] == [
        ("a", 400, 300, False, 0),
        ("b", 400, 100, True, 0),
        ("[red]y", 10, 5, False, 1),
        ("x", 10, 5, False, 1),
    ]
    assert models[0]["rating"] == pytest.approx(1095.3, abs=0.1)
    assert models[0]["interval"] == pytest.approx([1075.6, 1115.0], abs=0.1)


def test_rate_shows_unconnected_groups_apart_and_says_why_nobody_goes(votes):
    result = paddock("rate", votes)
    first, second = result.stdout.split("Group 1")
    assert "1076 to 1115" in first
    assert "[red]y" in second
    assert "not compared" in result.stderr
    assert "There is no cut" in result.stderr


def test_rate_joins_spellings_and_lists_a_lucky_newcomer_last(votes):
    votes.write_text(votes.read_text() + "new,A,left\n" * 4)
    result = paddock("rate", votes)
    rows = [line.split() for line in result.stdout.splitlines()[2:5]]
    assert ([row[0] for row in rows], rows[2][-1]) == (["a", "b", "new"], "provisional")
    assert "`A` is counted as `a`" in result.stderr


def test_rate_refuses_a_bad_row_or_a_missing_file(votes):
    votes.write_text("left,right,winner\na,b,left\na,b,c\n")
    assert "votes.csv, line 3" in paddock("rate", votes, status=2).stderr
    assert "Cannot read" in paddock("rate", votes.with_name("absent.csv"), status=2).stderr
