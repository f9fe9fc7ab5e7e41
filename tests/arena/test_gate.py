from benchmarks.gate import simulate
from paddock.arena.gate import is_better, is_no_better
from paddock.cli.gate import ROUND


def test_an_equal_model_seldom_passes_though_every_battle_is_a_look():
    assert 0.02 < simulate(0.5, 0, 400, 1, runs=10_000).passed < 0.05


def test_a_model_that_wins_65_percent_passes_soon():
    result = simulate(0.65, 0, 200, ROUND, runs=10_000)
    assert (result.passed > 0.9, result.conversations < 80) == (True, True)


def test_the_shortest_routs_that_decide():
    assert is_better([0, 8, 9], 0).tolist() == [False, False, True]
    assert is_no_better(0, [0, 6, 7]).tolist() == [False, False, True]
