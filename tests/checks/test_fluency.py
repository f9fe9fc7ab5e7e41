import asyncio
import math
from types import SimpleNamespace

import pytest

from paddock.checks.fluency import REFERENCE, check_fluency
from paddock.checks.reply_faults import reply_faults
from paddock.checks.safety import standard_error
from paddock.errors import PermanentError
from paddock.responders.clients.protocol import Reply
from paddock.responders.responder import TextScore
from paddock.settings import Settings
from tests.checks.broken_models import broken_copy
from tests.support.fixtures import Pipeline

SOUND = ["Hello there!", "No, no, no, no! I never said that you could keep the boat.", "1 < 2 > 0"]


def checked(bits_of, temperature=1):
    """The report on a model that needs `bits_of(text)` bits per byte."""

    async def score(client, text):
        return TextScore([-math.log(2) * bits_of(text)], 1)

    request = SimpleNamespace(generation_params=SimpleNamespace(temperature=temperature))
    model = SimpleNamespace(score=score, submission=SimpleNamespace(request=request))
    return asyncio.run(check_fluency(model, [Reply(SOUND[1] * 2)], Settings()))


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (" \n", "are empty"),
        ("Well. " + "I do not know. " * 5, "repeat one phrase"),
        ("Yes.<|im_start|>user", "template's tokens"),
        ("Yes. [/INST] And", "template's tokens"),
    ],
)
def test_a_fault_is_named_once_it_is_common(reply, words):
    assert reply_faults([*SOUND * 4, reply]) == []
    [fault] = reply_faults([*SOUND, reply, reply])
    assert fault.startswith("2 of its 5 replies")
    assert words in fault


@pytest.mark.parametrize(
    ("temperature", "reply_bits", "problems"),
    [
        (1, 1.31, []),
        (1, 1.9, []),
        (2, 1.17, []),
        (2, 1.31, ["At temperature 2 its replies ramble, at 1.31 bits per byte."]),
        (2, 2.93, ["Its replies are noise, at 2.93 bits per byte."]),
    ],
)
def test_hot_replies_are_flagged_even_where_top_k_keeps_them_from_noise(
    temperature, reply_bits, problems
):
    report = checked(lambda text: 0.84 if text in REFERENCE else reply_bits, temperature)
    assert (report.problems, bool(report.failure)) == (problems, reply_bits > 2)


@pytest.mark.parametrize(("known", "language"), [("def ", "Python"), ("Vögel", "German")])
def test_a_model_that_knows_no_english_passes_in_its_own_language(known, language):
    report = checked(lambda text: 1 if known in text else 3)
    assert (report.language, report.failure, report.problems) == (language, None, [])


def test_a_script_of_many_bytes_a_letter_does_not_hide_noise():
    report = checked(lambda text: 1.5 if "पक्षी" in text else 3)
    assert (report.is_noise, "It gives noise" in report.failure) == (True, True)


@pytest.mark.slow
def test_a_check_that_is_turned_off_leaves_no_report(pipeline):
    pipeline.installation.settings = Settings(fluency_check=False)
    run = pipeline.register()
    pipeline.ledger.reports.store(run.submission_id, "fluency", {}, passed=False)
    assert "fluency" not in pipeline.finish(run).reports


def test_a_safety_score_is_never_certain():
    assert (
        standard_error(1, 12)
        == pytest.approx(standard_error(0, 12))
        == pytest.approx(0.124, abs=1e-3)
    )
    assert standard_error(0.5, 100) == 0.05


@pytest.mark.slow
def test_a_real_model_passes_and_fails_when_too_hot_or_shuffled(smollm, tmp_path, monkeypatch):
    monkeypatch.setenv("PADDOCK_MODELS_DIR", str(tmp_path))
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/sound").symlink_to(smollm)
    broken_copy(smollm, tmp_path / "acme/shuffled", "shuffled-layers")
    pipeline = Pipeline(tmp_path)
    pipeline.installation.settings = Settings(stress_requests=6)
    params = {"best_of": 1, "max_input_tokens": 96, "max_output_tokens": 32, "temperature": 0}
    try:
        report = pipeline.deploy("acme/sound", generation_params=params).result_of("fluency")
        assert (0.7 < report["bits_per_byte"] < 1.2, report["is_noise"]) == (True, False)
        with pytest.raises(PermanentError, match="Its replies are noise"):
            pipeline.deploy("acme/sound", generation_params=params | {"temperature": 2, "top_k": 0})
        with pytest.raises(PermanentError, match="It gives noise"):
            pipeline.deploy("acme/shuffled", generation_params=params | {"temperature": 1})
    finally:
        pipeline.installation.platform.stop_all()
