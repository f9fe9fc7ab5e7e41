import pytest

from paddock.arena.names import join_spellings

WIDE = "\uff21lpha"


@pytest.mark.parametrize(
    ("pairs", "ids", "rated", "joined"),
    [
        ([("Alpha", "b"), ("b", "alpha"), (WIDE, "b")], [], [], {"alpha": "Alpha", WIDE: "Alpha"}),
        ([("Alpha", "b")], ["alpha"], ["Alpha"], {"Alpha": "alpha"}),
        ([("ALPHA", "alpha2")], [], ["Alpha"], {"ALPHA": "Alpha"}),
        ([("Alpha", "alpha"), ("alpha", "b")], [], [], {}),
        ([("Alpha", "b"), ("alpha", "b")], [], ["Alpha", "alpha"], {}),
    ],
    ids=["first-spelling", "an-id", "a-rated-name", "they-battle", "both-are-rated"],
)
def test_spellings_of_one_name_are_joined(pairs, ids, rated, joined):
    assert join_spellings(pairs, ids, rated) == joined
