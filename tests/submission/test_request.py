import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from paddock.errors import InputError
from paddock.submission.documents import read_document
from paddock.submission.request import Request, parse_request
from paddock.submission.schema import FieldError
from tests.support.needs import reference_runs

CLEAN = {
    "model_repo": "acme/tiny",
    "model_name": "Zoë’s bot",  # noqa: RUF001
    "generation_params": {"temperature": 0.5, "best_of": 4, "stopping_words": ["\n"]},
    "formatter": {"truncate_by_message": True},
}
JSON = json.dumps(CLEAN, indent=2, ensure_ascii=False)
YAML = yaml.safe_dump(CLEAN, allow_unicode=True)


def parse(**fields):
    return parse_request({"model_repo": "acme/tiny", **fields})


def read(tmp_path, data):
    (tmp_path / "request").write_bytes(data if isinstance(data, bytes) else data.encode())
    return parse_request(read_document(tmp_path / "request"))


def test_defaults_are_the_documented_ones():
    assert parse().model_dump() == {
        "model_repo": "acme/tiny",
        "revision": "main",
        "subfolder": None,
        "base_model": None,
        "model_name": None,
        "developer_uid": None,
        "min_replicas": 0,
        "max_replicas": None,
        "engine": None,
        "quantization_mode": "auto",
        "gpus": None,
        "dedicated": False,
        "adapter_mode": None,
        "tags": {},
        "blend": None,
        "endpoint": None,
        "system_prompt": None,
        "reward_model": "default",
        "formatter": "auto",
        "generation_params": {
            "temperature": 1.0,
            "top_p": 1.0,
            "min_p": 0,
            "top_k": 40,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "repetition_penalty": 1,
            "stopping_words": [],
            "max_input_tokens": None,
            "max_output_tokens": None,
            "best_of": None,
        },
    }


@pytest.mark.parametrize("paste", [lambda value: value, json.dumps, repr])
def test_the_reference_record_is_accepted_as_objects_and_as_pasted_text(paste):
    record = reference_runs()["record"]
    fields = {name: record[name] for name in ("generation_params", "formatter")}
    request = parse(**{name: paste(value) for name, value in fields.items()})
    assert request.model_dump(include=set(fields), exclude_unset=True) == fields


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"formatter": "plain"}, ["\n"]),
        ({"formatter": {}}, ["\n"]),
        ({"formatter": "chatml"}, []),
        ({"formatter": "plain", "generation_params": {"stopping_words": []}}, []),
        ({"generation_params": {"stopping_words": "END"}}, ["END"]),
    ],
)
def test_stop_words_default_by_formatter_and_survive_storage(fields, words):
    request = parse(**fields)
    assert request.generation_params.stopping_words == words
    assert Request.model_validate(request.model_dump()).model_dump() == request.model_dump()


@pytest.mark.parametrize(
    ("pasted", "revision"),
    [
        ("  acme / tiny \n", "main"),
        ("https://huggingface.co/acme/tiny", "main"),
        ("hf.co/acme/tiny/?library=vllm", "main"),
        ("https://huggingface.co/acme/tiny.git", "main"),
        ("https://huggingface.co/acme/tiny/tree/v2", "v2"),
        ("https://huggingface.co/acme/tiny/tree/refs/pr/7", "refs/pr/7"),
        ("HTTPS://HuggingFace.co/acme/tiny/commit/abc123", "abc123"),
        ("https://huggingface.co/acme/tiny/tree/refs%2Fpr%2F3", "refs/pr/3"),
    ],
)
def test_a_pasted_url_names_the_repo_and_its_revision(pasted, revision):
    request = parse(model_repo=pasted)
    assert (request.model_repo, request.revision) == ("acme/tiny", revision)


@pytest.mark.parametrize("empty", [None, "", "  "])
def test_empty_fields_are_unset(empty):
    optional = set(Request.model_fields) - {"model_repo"}
    assert parse(**dict.fromkeys(optional, empty)) == parse()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_repo": None}, "model_repo: field required"),
        ({"model_repo": "../etc"}, "model_repo: must be `org/name`"),
        ({"model_repo": "a/b; $(id)"}, "model_repo: must be `org/name`"),
        ({"model_rep": "x"}, "model_rep: unknown field; did you mean `model_repo`"),
        ({"temperature": 1}, "belongs inside `generation_params`"),
        ({"generation_params": {"temprature": 1}}, "generation_params.temprature: .*`temperature`"),
        ({"generation_params": {"top_p": 0}}, "generation_params.top_p: .*greater than 0"),
        ({"generation_params": {"temperature": "nan"}}, "generation_params.temperature"),
        ({"generation_params": {"best_of": True}}, "best_of: must be a number"),
        ({"generation_params": {"best_of": 65}}, "best_of"),
        ({"generation_params": {"stopping_words": [""]}}, "stopping_words"),
        ({"generation_params": {"stopping_words": list("x" * 33)}}, "at most 32"),
        ({"generation_params": "{'top_k': __import__('os')}"}, "neither JSON nor"),
        ({"formatter": "chatlm"}, "did you mean `chatml`"),
        ({"formatter": {"bot_template": "{bot}"}}, "formatter.bot_template: `{bot}` is not"),
        ({"formatter": {"bot_template": "{message.__class__}"}}, "not a placeholder"),
        ({"formatter": {"bot_template": "{message[0]}"}}, "not a placeholder"),
        ({"formatter": {"bot_template": "{message:>9}"}}, "not a placeholder"),
        ({"formatter": {"bot_template": "{message!r}"}}, "not a placeholder"),
        ({"formatter": {"bot_template": "a } b"}}, "lone `}`"),
        ({"formatter": {"memory_template": "x" * 70_000}}, "64 KiB"),
        ({"model_name": "a\0b"}, "model_name: must be one line"),
        ({"formatter": {"bot_template": "\0"}}, "formatter.bot_template: must not hold a NUL"),
        ({"generation_params": {"stopping_words": "\0"}}, "stopping_words: must not hold a NUL"),
    ],
)
def test_a_fault_names_its_field_and_reason(fields, message):
    with pytest.raises(InputError, match=message):
        parse(**fields)


@pytest.mark.parametrize("field", ["hf_token", "HF_TOKEN", "token", "revision", "model_repo"])
def test_a_hub_token_is_refused_and_not_repeated(field):
    token = "hf_" + "aB3" * 12
    with pytest.raises(InputError, match="token does not belong") as caught:
        parse_request({"model_repo": "a/b", field: token}, stored_by_airflow=True)
    assert "HF_TOKEN" in caught.value.hint
    assert "revoke" in caught.value.hint
    assert token not in caught.value.message


@pytest.mark.parametrize("text", [JSON, YAML, repr(CLEAN), JSON.replace("true", "True")])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert read(tmp_path, text.replace("\n", "\r\n").encode(encoding)) == parse_request(CLEAN)


def test_numbers_may_be_in_quotes(tmp_path):
    quoted = JSON.replace("0.5", '"0.5"').replace("4", '"4"').replace("true", '"True"')
    assert read(tmp_path, quoted) == parse_request(CLEAN)


def test_yaml_keeps_the_spelling_of_names(tmp_path):
    request = read(tmp_path, "model_repo: a/b\nrevision: 0123456\nmodel_name: no\ngpus:\n")
    assert (request.revision, request.model_name, request.gpus) == ("0123456", "no", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("[1]", "does not hold an object"),
        ('{"model_repo": "a/b"\n"gpus": 1}', "line 2"),
        ('{"model_repo": "a/b", "model_repo": "c/d"}', "appears twice"),
        ("model_repo: a/b\nmodel_repo: c/d", "appears twice"),
        (
            "a: &a [x, x]\n"
            + "".join(
                f"{'a' * (n + 1)}: &{'a' * (n + 1)} [*{'a' * n}, *{'a' * n}]\n"
                for n in range(1, 40)
            ),
            "64 KiB",
        ),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.integers(0, len(JSON)), st.binary(max_size=6), st.sampled_from([JSON, YAML]))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, place, noise, text):
    data = text.encode()
    try:
        outcome = read(tmp_path, data[:place] + noise + data[place + 1 :]).model_repo
    except InputError as error:
        outcome = error.message
    assert outcome


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1)
REQUESTS = st.fixed_dictionaries(
    {
        "model_repo": st.from_regex(r"[a-zA-Z0-9]{1,9}/[a-zA-Z0-9]{1,9}", fullmatch=True),
        "model_name": st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=20),
        "generation_params": st.fixed_dictionaries(
            {"temperature": st.floats(0, 2), "stopping_words": st.lists(TEXT, max_size=3)}
        ),
        "formatter": st.fixed_dictionaries(
            {"bot_template": TEXT.map(lambda text: text.replace("{", "{{").replace("}", "}}"))}
        ),
    }
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(
    REQUESTS,
    st.sampled_from([json.dumps, yaml.safe_dump, repr]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_request_comes_back_from_its_file_with_its_text_unchanged(
    tmp_path, fields, dump, encoding, newline
):
    request = read(tmp_path, dump(fields).replace("\n", newline).encode(encoding))
    assert request == parse_request(fields) == parse_request(request.model_dump(mode="json"))
    assert request.formatter.bot_template == fields["formatter"]["bot_template"]


@pytest.mark.parametrize(
    ("fields", "subfolder"),
    [
        ({"model_repo": "hf.co/acme/tiny/tree/main/checkpoint-500"}, "checkpoint-500"),
        ({"model_repo": "hf.co/acme/tiny/tree/refs/pr/7/a%20b/c/"}, "a b/c"),
        ({"model_repo": "hf.co/acme/tiny/blob/main/final/config.json"}, "final"),
        ({"model_repo": "hf.co/acme/tiny/blob/main/config.json"}, None),
        ({"model_repo": "hf.co/acme/tiny/tree/main/a", "subfolder": "b"}, "b"),
        ({"model_repo": "acme/tiny", "subfolder": "./runs\\500/"}, "runs/500"),
        ({"model_repo": "acme/tiny", "subfolder": "/"}, None),
    ],
)
def test_a_subfolder_is_typed_or_comes_from_a_pasted_url(fields, subfolder):
    request = parse_request(fields)

    assert (request.model_repo, request.subfolder) == ("acme/tiny", subfolder)
    assert parse_request(request.model_dump(mode="json")) == request


@pytest.mark.parametrize(
    ("typed", "base"),
    [
        (" acme/base ", "acme/base"),
        ("https://huggingface.co/acme/base/tree/main", "acme/base"),
        ("hf.co/acme/base/tree/v2", "acme/base@v2"),
        ("acme/base@v2", "acme/base@v2"),
        ("None", "none"),
    ],
)
def test_a_base_model_is_a_repo_or_its_url(typed, base):
    assert parse_request({"model_repo": "acme/tiny", "base_model": typed}).base_model == base


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("subfolder", "a/../../b"),
        ("base_model", "/models/base"),
        ("base_model", "hf.co/acme/base/tree/main/sub"),
        ("model_repo", "https://huggingface.co/datasets/acme/chats"),
    ],
)
def test_a_place_that_is_no_part_of_a_model_repo_is_refused(field, value):
    with pytest.raises(FieldError) as refusal:
        parse_request({"model_repo": "acme/tiny", field: value})
    assert list(refusal.value.problems) == [field]
