import logging

import pytest

from paddock.errors import InputError, PaddockError, PermanentError
from paddock.store.manifest import MANIFEST
from paddock.weights.source.hub import ATTEMPTS
from tests.support.hub import TOKEN, Fault, Hub

WEIGHTS = "model.safetensors"


@pytest.fixture
def repo(hub, model):
    hub.add("org/model", model)
    return "org/model"


def test_a_mirror_that_lists_no_sizes_and_ignores_ranges_still_works(
    hub, repo, model, run, dest, monkeypatch
):
    monkeypatch.setattr("paddock.store.reader.Reader.block_bytes", 70_000)
    hub.lists_sizes = hub.honours_ranges = False

    run(repo, mode="none")

    assert (dest / WEIGHTS).read_bytes() == (model / WEIGHTS).read_bytes()


def test_dropped_connections_resume_at_the_byte_they_reached(hub, repo, model, run, dest):
    drops = 2 * ATTEMPTS
    hub.faults.append(Fault(WEIGHTS, drop_after=7001, times=drops, longer_than=5000))

    run(repo, mode="none")

    starts = [first for _, file, first, sent in hub.downloads if file == WEIGHTS and sent > 5000]
    assert starts == [7001 * number for number in range(drops + 1)]
    assert (dest / WEIGHTS).read_bytes() == (model / WEIGHTS).read_bytes()


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_busy_hub_is_asked_again(hub, repo, run, status):
    hub.faults += [Fault(name, status=status, times=3) for name in (WEIGHTS, "config.json")]

    assert run(repo).bytes_written
    assert [fault.times for fault in hub.faults] == [0, 0]


def test_a_hub_that_stays_down_is_reported_as_worth_a_retry(hub, repo, run, dest, caplog):
    hub.faults.append(Fault(WEIGHTS, status=503, times=100, longer_than=5000))

    with caplog.at_level(logging.INFO, "paddock"), pytest.raises(PaddockError) as failure:
        run(repo)

    assert WEIGHTS in failure.value.message
    assert "503" in failure.value.message
    assert not isinstance(failure.value, PermanentError)
    assert TOKEN not in caplog.text + failure.value.message
    assert not (dest / MANIFEST).exists()


@pytest.mark.parametrize("lists_sizes", [True, False])
@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
def test_damaged_bytes_fail_the_hubs_checksum(hub, repo, run, dest, name, lists_sizes):
    hub.lists_sizes = lists_sizes
    hub.faults.append(Fault(name, corrupt=True, times=100, longer_than=3000))

    with pytest.raises(PaddockError, match=f"{name} in org/model does not match its checksum"):
        run(repo)
    assert not (dest / name).exists()


def test_a_download_link_is_reused_until_it_expires_and_never_gets_the_token(
    hub, repo, run, small_blocks
):
    def expire_once(done, total):
        hub.link_version = int(done > total / 3)

    run(repo, progress=expire_once)

    assert hub.resolves == 2
    assert hub.tokens_seen_by_cdn == 0


@pytest.mark.parametrize("lists_sizes", [True, False])
def test_a_renamed_private_repo_is_noticed_and_followed_with_the_token(
    hub, model, run, dest, lists_sizes
):
    hub.add("org/new", model, private=True)
    hub.renamed["org/old"], hub.lists_sizes = "org/new", lists_sizes

    assert run("org/old", mode="none").warnings == ("org/old has been renamed to org/new.",)

    assert (dest / WEIGHTS).read_bytes() == (model / WEIGHTS).read_bytes()
    assert hub.tokens_seen_by_cdn == 0


@pytest.mark.parametrize("headers", [{"Retry-After": "90"}, {"RateLimit": '"resolvers";r=0;t=90'}])
def test_the_pause_that_the_hub_asks_for_is_kept_and_can_be_cut_short(
    hub, repo, run, caplog, headers
):
    hub.faults.append(Fault(WEIGHTS, status=429, longer_than=5000, headers=headers))

    def stop(done, total):
        if "Trying again in 90.0s" in caplog.text:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        run(repo, progress=stop)


def test_a_private_repo_needs_the_token(hub, model, plan, monkeypatch):
    hub.add("org/private", model, private=True)
    assert plan("org/private").commit

    monkeypatch.setattr("huggingface_hub.get_token", lambda: None)
    with pytest.raises(InputError, match="does not exist, or it is private") as refusal:
        plan("org/private")
    assert "HF_TOKEN" in refusal.value.hint


def test_a_wrong_token_is_named_as_the_cause_but_not_shown(hub, model, plan, monkeypatch):
    hub.add("org/private", model, private=True)
    monkeypatch.setenv("HF_TOKEN", "hf_revoked")

    with pytest.raises(InputError, match="rejected the token") as refusal:
        plan("org/private")
    assert "hf_revoked" not in refusal.value.message


def test_missing_gated_and_unknown_revision_are_told_apart(hub, repo, model, plan):
    hub.add("org/gated", model, gated=True)

    with pytest.raises(InputError, match="org/absent was not found"):
        plan("org/absent")
    with pytest.raises(InputError, match="org/gated is gated"):
        plan("org/gated")
    with pytest.raises(InputError, match="has no revision 'v9'"):
        plan(repo, revision="v9")


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(403, "", "refused org/model with a 403"), (402, "EgressLimitReached", "is used up")],
)
def test_a_refusal_has_the_hubs_reason_and_is_final(hub, repo, plan, status, code, message):
    headers = {"X-Error-Code": code, "X-Error-Message": "See your account's settings."}
    hub.faults.append(Fault("config.json", status=status, headers=headers))

    with pytest.raises(PermanentError, match=f"{message}.* See your account's settings"):
        plan(repo)


def test_a_mirror_that_sends_a_private_repo_to_another_host_is_named(hub, model, plan):
    with Hub() as other:
        other.add("org/private", model, private=True)
        hub.forwards_to = other.url
        with pytest.raises(InputError, match="which gets no token"):
            plan("org/private")


def test_offline_mode_keeps_paddock_off_the_hub(hub, repo, plan, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        plan(repo)
    assert hub.downloads == []
