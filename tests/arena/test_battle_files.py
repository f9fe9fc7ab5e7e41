import csv
import io
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paddock.arena.battle_files import Battle, read_battles, tally_of
from paddock.errors import InputError
from tests.support.tables import parquet, workbook

BATTLES = [Battle("Café 7B", "b", 1), Battle("b", "c", 0), Battle("c", "Café 7B", 0.5)]
ROWS = "Café 7B,b,left\nb,c,right\nc,Café 7B,tie\n"
CSV = "left,right,winner\n" + ROWS
OBJECTS = list(csv.DictReader(io.StringIO(CSV)))
LINES = "".join(json.dumps(each) + "\n" for each in OBJECTS)
ARENA = "model_a,model_b,winner\nCafé 7B,b,model_a\nb,c,model_b\nc,Café 7B,tie (bothbad)"
ONE_HOT = "model_a,model_b,winner_model_a,winner_model_b,winner_tie\n"
ONE_HOT += "Café 7B,b,1,0,0\nb,c,0,1,0\nc,Café 7B,0,0,1\n"

SAME = {
    "both bad": ARENA.replace("tie (bothbad)", "both_bad"),
    "inconsistent": ARENA.replace("bothbad", "inconsistent"),
    "a column for each result": ONE_HOT,
    "Parquet": parquet([each | {"turns": [{"role": "user"}]} for each in OBJECTS]),
    "workbook": workbook([["Votes"], [], *csv.reader(io.StringIO(CSV))]),
    "clean": CSV,
    "arena columns": ARENA,
    "names as winners": "left,right,winner\nCafé 7B,b,Café 7B\nb,c,C\nc,Café 7B,Tie\n",
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "separator line": "sep=;\n" + CSV.replace(",", ";"),
    "BOM and CRLF": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CSV.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CSV.encode("cp1252"),
    "decomposed accents": CSV.replace("é", "e\u0301"),
    "header case": " Model A ,MODEL_B,Winner\n" + ROWS,
    "padding": CSV.replace(",", " , "),
    "blank rows": "\n" + CSV.replace("\n", "\n\n,,\n , , , \n"),
    "title": '[Draft] Votes; "May, 2026\n,,\n' + CSV,
    "trailing separators": "left,right,winner\n" + ROWS.replace("\n", ",,\n"),
    "extra columns": 'n,winner,note,right,left\n1,left,"x,\n""y""",b,Café 7B\n2,right,,c,b\n'
    + f"3,tie,{'long' * 50_000},Café 7B,c",
    "joined files": CSV.replace("b,c,", "\ufeffleft,right,winner\nb,c,"),
    "JSON lines": "\n" + LINES.replace("\n", "\n\n"),
    "JSON key case": LINES.replace('"winner"', '"note": {"x": "\u2028"}, "Winner"'),
    "JSON under a title": "# Votes\n\n" + LINES,
    "no-break space": CSV.replace(" ", "\xa0", 1),
    "JSON array": json.dumps(OBJECTS, indent=2),
}

BAD = {
    "line 5: exactly one of winner_model_a": ONE_HOT + "a,b,1,1,0\n",
    "line 5: the winner `d` is not `a`, `b`": CSV + "a,b,d\n",
    "line 7: the winner is missing": "Title\n\n" + CSV + "a,b\n",
    "line 5: the first model is missing": CSV + ",b,left\n",
    "line 5: `a` battles itself": CSV + "a,a,left\n",
    "line 2: there are 4 cells under 3 headings": "winner,left,right\nleft,a, 7B,b\n",
    "line 4: the winner `x`": 'left,right,winner,note\na,b,tie,"two\nlines"\na,b,x,\n',
    "line 2: a quote is never closed": 'left,right,winner,note\na,b,tie,"oops\na,b,left,\n',
    "line 5: the winner `tie` names one model": CSV + "tie,b,tie\n",
    "line 5: the second model, 'b\\x1b[0m', holds a control": CSV + "a,b\x1b[0m,left\n",
    "line 1: `winner` is there twice": "left,right,winner,Winner\na,b,left,right\n",
    "line 1: no header": ROWS,
    "line 4: this is not valid JSON": LINES + '{"left": "a", "right"\n' + LINES,
    "line 4: this is not a JSON object": LINES + "[1]\n",
    "line 4: a model or the winner is missing": LINES + '{"left": "a", "winner": "a"}',
    "line 4: the winner is missing": LINES + '{"left": "a", "right": "b", "winner": null}',
    "line 4: `left` is not text": LINES + '{"left": ["a"], "right": "b", "winner": "b"}',
    "line 4: this is nested too deeply": LINES + "[" * 100_000,
    "line 7: the winner `x`": json.dumps(OBJECTS, indent=2).replace(': "right"', ': "x"'),
    "line 1: the array is cut short": json.dumps(OBJECTS)[:-1],
}


def read(content):
    return read_battles(content if isinstance(content, bytes) else content.encode(), "votes")


@pytest.mark.parametrize("form", SAME)
def test_a_file_gives_the_same_battles_however_it_was_saved(form):
    assert read(SAME[form]) == BATTLES


@pytest.mark.parametrize("message", BAD)
def test_a_bad_row_is_named_by_its_file_and_line(message):
    with pytest.raises(InputError, match=re.escape(f"votes, {message}")):
        read(BAD[message])


@pytest.mark.parametrize("content", ["", " \n", "[]", "left,right,winner\n,,\n"])
def test_a_file_without_battles_is_refused(content):
    with pytest.raises(InputError, match="votes holds no battles"):
        read(content)


def test_names_that_look_like_numbers_or_nothing_stay_as_written():
    assert read("left,right,winner\n007,NA,007\n") == [Battle("007", "NA", 1)]
    assert read('{"left": 1.10, "right": 2, "winner": 2}') == [Battle("1.10", "2", 0)]


def test_a_tally_counts_each_result_for_the_first_model():
    tally = tally_of([Battle("b", "a", 1)] * 3 + [Battle("b", "a", 0.5), Battle("b", "a", 0)] * 2)
    assert (tally.names, set(tally.first), set(tally.second)) == (["a", "b"], {1}, {0})
    assert (tally.wins.sum(), tally.losses.sum(), tally.ties.sum()) == (3, 2, 2)


names = st.text("ab1é模 ,;|\"'{}[]#\\", max_size=6).map(lambda middle: f'"{middle},')
battles = st.builds(Battle, names, names, st.sampled_from([0, 0.5, 1]))


@settings(deadline=None)
@given(
    st.lists(battles.filter(lambda battle: battle.left != battle.right), min_size=1, max_size=5),
    st.sampled_from([",", ";", "\t", "|", "lines", "array"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.permutations(["left", "right", "winner", "note"]),
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8),
)
def test_battles_survive_being_written_and_read(battles, form, encoding, columns, note):
    rows = [
        {"left": b.left, "right": b.right, "note": note}
        | {"winner": {1: b.left, 0.5: "tie", 0: "right"}[b.score]}
        for b in battles
    ]
    file = io.StringIO()
    if form == "array":
        json.dump(rows, file, indent=1)
    elif form == "lines":
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        writer = csv.DictWriter(file, columns, delimiter=form)
        writer.writeheader()
        writer.writerows(rows)
    assert read(file.getvalue().encode(encoding)) == battles


@settings(deadline=None, max_examples=200)
@given(
    st.sampled_from([CSV, LINES, json.dumps(OBJECTS)]), st.integers(0, 160), st.binary(max_size=4)
)
def test_damage_to_one_place_loses_no_other_battle_silently(text, position, damage):
    data = text.encode()
    try:
        count = len(read(data[:position] + damage + data[position:]))
    except InputError:
        return
    assert count == 3
