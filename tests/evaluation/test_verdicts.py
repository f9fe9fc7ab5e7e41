import pytest

from paddock.evaluation.scorers.verdicts import read_ruling


@pytest.mark.parametrize(
    ("answer", "winner"),
    [
        ("B", "b"),
        ("Reply B is better.", "b"),
        ("A is vague.\n\nB", "b"),
        ("A is vague.\nVerdict: B\nMargin: 2", "b"),
        ("Verdict: B\nA is vague.", "b"),
        ("A is vague.\n**Verdict:**\nB", "b"),
        ("A is vague.\nFinal verdict: [[B]]", "b"),
        ("<think>\nVerdict: A\n</think>\nWinner: Reply B", "b"),
        ("**Reply A:**\nIt is vague.\n\n**Reply B:**\nIt is exact, so it is better.", None),
        ("A\nIt is vague.\nB\nIt is exact.", None),
        ("**A**\nIt is vague, and B is exact.", None),
        ("Answer A:\nIt is vague, unlike the other.", None),
        ("B is better than reply A", None),
        ("Reply A is not better.", None),
        ("The worse one is:\nA", None),
        ("Verdict: A\nOn reflection, my verdict is B.", None),
        ("<think>\nThe first is vague.\nReply A", None),
        ("<think>\nPerhaps this.\nVerdict: A", None),
        ('{"reason": "A", "verdict": "neither"}', None),
    ],
)
def test_a_verdict_is_read_right_or_not_at_all(answer, winner):
    ruling = read_ruling(answer)
    assert (ruling and ruling.winner) == winner
