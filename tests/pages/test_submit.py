import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paddock.gateway.airflow_api import AirflowError
from paddock.gateway.pages import form, preview
from paddock.submission.request import parse_request
from tests.pages.reading import browsing, filled_in, parse, texts
from tests.support.models import rewrite_tensors, write_model

ANY = st.characters(exclude_categories=["Cs"], exclude_characters="\0")
TEXT = st.text(st.sampled_from("\\nu0\n\r\t \"'") | ANY)
TEMPLATE = TEXT.map(lambda text: text.replace("{", "{{").replace("}", "}}"))


@pytest.fixture
def gateway(start_gateway, tmp_path, hub):
    write_model(tmp_path / "models" / "acme/tiny")
    return start_gateway(models_dir=tmp_path / "models", max_live_submissions=1)


def post(client, path="/submit", **changes):
    return client.post(path, data=filled_in(parse(client.get("/submit"))) | changes)


def errors(page):
    found = {each["id"]: each.get_text() for each in page.select(".error, #form-error")}
    return {name.removesuffix("-error"): text for name, text in found.items() if text}


def test_a_repo_alone_gives_the_same_request_as_the_api(gateway):
    response = post(browsing(gateway), model_repo=" https://huggingface.co/acme/tiny ")
    gateway.client().post("/models/submit", json={"model_repo": "acme/tiny"})
    [(_, by_form, run_id), (_, by_api, _)] = gateway.triggered
    assert by_form == by_api
    name = gateway.ledger.runs.find(run_id).submission_id
    assert response.headers["Location"] == f"/submissions/{name}"


def test_a_subfolder_and_a_base_model_reach_the_run_and_come_back_for_a_resubmit(gateway):
    client, url = browsing(gateway), "hf.co/acme/tiny/tree/main/checkpoint-5"
    name = post(client, model_repo=url, base_model="acme/base").headers["Location"].split("/")[-1]
    wanted = {"model_repo": "acme/tiny", "subfolder": "checkpoint-5", "base_model": "acme/base"}
    assert gateway.triggered[0][1].items() >= wanted.items()
    assert filled_in(parse(client.get(f"/submit?from={name}"))).items() >= wanted.items()


def test_errors_stand_beside_their_fields_and_what_was_typed_stays(gateway):
    wrong = {"model_repo": "tiny", "top_p": "0,5", "stopping_words": "[INST]", "gpus": "0"}
    wrong["bot_template"] = "{name}"
    page = parse(post(browsing(gateway), formatter="custom", **wrong), 422)
    assert errors(page).keys() == wrong.keys()
    assert {each["name"] for each in page.select("[aria-invalid]")} == wrong.keys()
    assert errors(page)["stopping_words"].startswith("Must be a list")
    assert filled_in(page).items() >= wrong.items()
    assert gateway.triggered == []


def test_what_the_installation_refuses_is_shown_too(gateway):
    client = browsing(gateway, "ada", "developer")
    page = parse(post(client, model_repo="acme/tiny", quantization_mode="q8_0"), 422)
    assert "takes auto" in errors(page)["quantization_mode"]
    page = parse(post(client, model_repo="acme/tiny", model_name="hf_" + "x" * 34), 422)
    assert "HF_TOKEN" in errors(page)["model_name"]
    post(client, model_repo="acme/tiny")
    assert "limit of 1" in errors(parse(post(client, model_repo="acme/tiny"), 429))["form"]


def test_the_form_is_kept_when_airflow_is_down(gateway):
    def refuse(*_):
        raise AirflowError("Airflow does not answer.")

    gateway.state.airflow.trigger = refuse
    page = parse(post(browsing(gateway), model_repo="acme/tiny"), 503)
    assert "does not answer" in errors(page)["form"]
    assert filled_in(page)["model_repo"] == "acme/tiny"


@settings(deadline=None, max_examples=60)
@given(
    formatter=st.sampled_from(["auto", "plain", "chatml"])
    | st.fixed_dictionaries({"bot_template": TEMPLATE, "truncate_by_message": st.booleans()}),
    words=st.none() | st.lists(TEXT.filter(bool), max_size=3),
    min_p=st.floats(0, 1),
)
def test_any_request_comes_back_from_the_form_unchanged(formatter, words, min_p):
    params = {"stopping_words": words, "min_p": min_p, "top_k": 0}
    sent = parse_request({"model_repo": "a/b", "formatter": formatter, "generation_params": params})
    fields = form.fields_of(sent)
    assert not set("\r\n\0") & set("".join(fields.values()))
    assert parse_request(form.request_of(fields)).model_dump() == sent.model_dump()


@pytest.mark.parametrize("formatter", ["auto", "plain"])
def test_the_preview_is_the_prompt_that_the_deployed_model_gets(gateway, stub, formatter):
    params = {"max_input_tokens": 330}
    name = gateway.deployed(stub.url, formatter=formatter, generation_params=params)
    sample = {"memory": "Kind.", "prompt": "", "bot_name": "Bo", "user_name": "Al"}
    history = [{"sender": "Al", "message": "<b>Hi</b> " * 20}]
    answer = gateway.client().post(
        f"/models/{name}/predict", json=sample | {"chat_history": history}
    )
    client = browsing(gateway)
    fields = filled_in(parse(client.get(f"/submit?from={name}")))
    fields |= sample | {"greeting": "", "message": history[0]["message"]}
    page = parse(client.post("/submit/preview", data=fields))
    assert page.select_one(".prompt").get_text() == answer.json()["model_input"]
    assert texts(page, "#preview .help")[0].startswith(f"{len(stub.bodies[0]['prompt'])} of 330")


def test_the_preview_says_when_it_cannot_get_the_tokenizer(gateway, tmp_path):
    client = browsing(gateway)
    page = parse(post(client, "/submit/preview", model_repo="acme/late"))
    assert "acme/late" in texts(page, "#model_repo-error")[0]
    write_model(tmp_path / "models" / "acme/late")
    assert parse(post(client, "/submit/preview", model_repo="acme/late")).select(".prompt")


def test_an_admins_preview_does_not_open_a_private_repo_to_a_developer(gateway, hub, tmp_path):
    hub.add("acme/secret", write_model(tmp_path / "secret"), private=True)
    for role, is_shown in (("admin", True), ("developer", False)):
        page = parse(
            post(browsing(gateway, role, role), "/submit/preview", model_repo="acme/secret")
        )
        assert bool(page.select(".prompt")) == is_shown
    assert "PADDOCK_PRIVATE_REPOS" in page.get_text()


def test_the_preview_shows_what_would_become_of_the_weights(gateway, tmp_path):
    client = browsing(gateway)
    write_model(tmp_path / "models/acme/run/sound")
    folder = write_model(tmp_path / "models/acme/run/headless")
    rewrite_tensors(folder, lambda tensor: [tensor] * ("lm_head" not in tensor.name))
    for subfolder, shown in (("sound", "LlamaForCausalLM"), ("headless", "lacks lm_head")):
        page = parse(post(client, "/submit/preview", model_repo="acme/run", subfolder=subfolder))
        assert shown in texts(page, "#weights")[0]


def test_only_a_few_tokenizers_are_kept(gateway, monkeypatch):
    read, real = [], preview.read_tokenizer
    monkeypatch.setattr(preview, "MOST_TOKENIZERS", 2)
    monkeypatch.setattr(
        preview, "read_tokenizer", lambda r, v, s: read.append(v) or real(r, "main", s)
    )
    client = browsing(gateway)
    for revision in "abacab":
        parse(
            client.post("/submit/preview", data={"model_repo": "acme/tiny", "revision": revision})
        )
    assert read == list("abcb")


def test_a_slow_hub_holds_up_nothing_else(gateway, monkeypatch):
    started, release, real = threading.Event(), threading.Event(), preview.read_tokenizer

    def slowly(*arguments):
        started.set()
        release.wait(60)
        return real(*arguments)

    monkeypatch.setattr(preview, "read_tokenizer", slowly)
    client, fields = browsing(gateway), {"model_repo": "acme/tiny"}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.post, "/submit/preview", data=fields)
        assert started.wait(60)
        assert client.get("/health").status_code == 200
        monkeypatch.setattr(preview, "_PATIENCE_SECONDS", 0)
        assert "not arrived yet" in client.post("/submit/preview", data=fields).text
        release.set()
        assert parse(waiting.result()).select(".prompt")
