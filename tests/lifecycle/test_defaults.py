"""The lengths and `best_of` of a request that does not give them."""

import pytest

from paddock.lifecycle.submit import preparing
from paddock.lifecycle.submit.admission import admit, without_defaults
from paddock.settings import Settings
from paddock.submission.request import GenerationParams

NAMES = ("max_input_tokens", "max_output_tokens", "best_of")


@pytest.mark.parametrize(
    ("given", "context", "lengths"),
    [
        ({}, 131072, (7168, 1024)),
        ({}, None, (7168, 1024)),
        ({}, 4096, (3072, 1024)),
        ({}, 2048, (1536, 512)),
        ({"max_output_tokens": 64}, 2048, (1984, 64)),
        ({"max_output_tokens": 16000}, 131072, (4096, 16000)),
        ({"max_input_tokens": 2000}, 2048, (2000, 48)),
        ({"max_input_tokens": 30000}, 131072, (30000, 1024)),
    ],
)
def test_lengths_follow_the_models_context(given, context, lengths):
    params = GenerationParams.parse(given).for_context(context)
    assert (params.max_input_tokens, params.max_output_tokens) == lengths


@pytest.mark.parametrize(("reward", "best_of"), [("default", 8), ("logprob", 1)])
def test_several_replies_are_sampled_only_for_a_reward_model(reward, best_of):
    conf = {"model_repo": "a/b", "reward_model": reward}
    assert admit(conf, Settings(reward_models=["a/r"])).generation_params.best_of == best_of
    assert admit({"model_repo": "a/b"}, Settings()).generation_params.best_of == 1


@pytest.mark.parametrize(
    ("given", "stored", "resubmitted"),
    [((), (1536, 512, 1), (None, None, None)), ((1024, 64, 8),) * 3],
)
def test_prepare_stores_the_lengths_and_a_new_version_keeps_those_that_were_chosen(
    pipeline, given, stored, resubmitted
):
    run = pipeline.register(generation_params=dict(zip(NAMES, given, strict=False)))
    preparing.prepare_here(pipeline.installation, run)
    submission = pipeline.get(run)
    again = without_defaults(submission, pipeline.installation.settings)
    for request, expected in ((submission.request, stored), (again, resubmitted)):
        assert tuple(map(request.generation_params.model_dump().get, NAMES)) == expected
