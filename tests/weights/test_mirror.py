import pytest

from paddock.errors import ConflictError, PaddockError, PermanentError
from paddock.settings import Settings
from paddock.store.location import open_location
from paddock.store.manifest import MANIFEST
from paddock.weights.mirror import mirror_name, publish
from paddock.weights.prepare import prepare
from tests.support.hub import TOKEN
from tests.support.models import write_model

MIRROR = "acme/org-model-FP8"
WEIGHTS = "model.safetensors"


@pytest.fixture(autouse=True)
def _mirroring(hub, model, monkeypatch):
    monkeypatch.setenv("PADDOCK_MIRROR_ORG", "acme")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
    hub.add("org/model", model)


def push(folder):
    return publish(open_location(str(folder)), settings=Settings())


@pytest.mark.parametrize(
    ("source", "mode", "name"),
    [
        ("acme/chat", "fp8", "acme/chat-FP8"),
        ("other/chat", "fp8", "acme/other-chat-FP8"),
        ("Acme/chat", "fp8_block", "acme/chat-FP8-BLOCK"),
    ],
)
def test_the_name_shows_another_owner_and_the_mode(source, mode, name):
    assert mirror_name("acme", source, mode) == name


def test_a_published_artifact_is_private_and_spares_the_next_prepare(tmp_path, hub, run, dest):
    run("org/model")
    assert push(dest) == MIRROR
    pushed = hub.repos[MIRROR].head
    hub.downloads.clear()

    run("org/model", tmp_path / "elsewhere")

    assert hub.repos[MIRROR].private
    assert hub.bytes_sent("org/model") < 3000
    for path in dest.iterdir():
        assert (tmp_path / "elsewhere" / path.name).read_bytes() == path.read_bytes()
    assert (push(dest), hub.repos[MIRROR].head) == (MIRROR, pushed)


def test_a_mirror_of_an_older_commit_is_not_used_and_is_then_replaced(tmp_path, hub, run, dest):
    run("org/model")
    push(dest)
    hub.add("org/model", write_model(tmp_path / "newer", shards=2, seed=1))

    run("org/model", tmp_path / "second")
    push(tmp_path / "second")

    assert hub.bytes_sent(MIRROR) == 0
    stored = {path.name for path in (tmp_path / "second").iterdir()}
    assert set(hub.repos[MIRROR].files) == stored | {".gitattributes"}


@pytest.mark.parametrize("name", ["model.safetensors", "chat_template.jinja"])
def test_a_mirror_in_which_a_file_was_swapped_is_not_used(tmp_path, hub, run, dest, name):
    run("org/model")
    push(dest)
    repo = hub.repos[MIRROR]
    swapped = hub.store(bytes(repo.files[name].size), repo.files[name].lfs)
    hub.commit(repo, {**repo.files, name: swapped})

    run("org/model", tmp_path / "second")

    assert (tmp_path / "second" / MANIFEST).read_bytes() == (dest / MANIFEST).read_bytes()


def test_each_subfolder_has_a_mirror_of_its_own(tmp_path, hub, plan):
    for seed, folder in enumerate(["step_1", "step-1"]):
        write_model(tmp_path / "run" / folder, seed=seed)
    hub.add("org/run", tmp_path / "run")
    names = set()
    for folder in ("step_1", "step-1"):
        dest = open_location(str(tmp_path / folder))
        prepare(plan("org/run", subfolder=folder), dest, settings=Settings())
        names.add(push(tmp_path / folder))

    assert len({hub.repos[name].head for name in names}) == 2


def test_a_repo_that_paddock_did_not_make_is_neither_used_nor_overwritten(hub, sharded, run, dest):
    theirs = hub.add(MIRROR, sharded, private=True)
    run("org/model")

    with pytest.raises(ConflictError, match="Paddock did not make it"):
        push(dest)
    assert (hub.repos[MIRROR].head, hub.bytes_sent(MIRROR)) == (theirs, 0)


def test_a_token_that_may_not_write_is_explained(hub, run, dest):
    run("org/model")
    hub.allows_pushes = False

    with pytest.raises(PermanentError, match="answered 403") as refusal:
        push(dest)
    assert TOKEN not in refusal.value.message


def test_nothing_is_pushed_without_an_org_or_for_a_pass_through(
    tmp_path, hub, run, dest, monkeypatch
):
    run("org/model", tmp_path / "plain", mode="none")
    assert push(tmp_path / "plain") is None
    run("org/model")
    monkeypatch.delenv("PADDOCK_MIRROR_ORG")
    assert push(dest) is None

    assert list(hub.repos) == ["org/model"]


@pytest.mark.slow
def test_an_artifact_in_s3_is_read_once_and_needs_no_disk(
    tmp_path, hub, run, s3_server, small_blocks, monkeypatch
):
    artifact = open_location(s3_server.new_uri(), s3_server.client)
    run("org/model", artifact)
    monkeypatch.setenv("PADDOCK_SCRATCH_DIR", str(tmp_path / "scratch"))
    reads, read_into = [], artifact.read_into

    def counted(file, start, buffer, stop):
        reads.append(len(buffer) * (file.name == WEIGHTS))
        read_into(file, start, buffer, stop)

    monkeypatch.setattr(artifact, "read_into", counted)

    assert publish(artifact, settings=Settings()) == MIRROR

    for name in (MANIFEST, WEIGHTS):
        assert hub.repos[MIRROR].files[name].path.read_bytes() == artifact.read_bytes(name)
    assert (max(reads), sum(reads)) == (5000, artifact.sizes()[WEIGHTS] + 512)
    assert not (tmp_path / "scratch").exists()


@pytest.fixture
def xet(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))


def test_xet_is_sent_the_weights_under_the_manifests_hash(hub, run, dest, xet):
    run("org/model")
    # This Hub does not put Xet's chunks together, so it is given the file that they make.
    blob = hub.store((dest / WEIGHTS).read_bytes(), True)
    hub.blobs[blob.oid] = blob

    push(dest)

    assert hub.repos[MIRROR].files[WEIGHTS] is blob
    assert hub.xet_bytes > blob.size / 2


@pytest.mark.parametrize("protocol", ["lfs", "xet"])
def test_a_damaged_artifact_is_not_published(hub, run, dest, small_blocks, request, protocol):
    if protocol == "xet":
        request.getfixturevalue("xet")
    run("org/model")
    (dest / WEIGHTS).write_bytes((dest / WEIGHTS).read_bytes()[::-1])

    with pytest.raises(PaddockError, match=f"{WEIGHTS} in .* does not match its checksum"):
        push(dest)
    assert set(hub.repos[MIRROR].files) == {".gitattributes"}


def test_a_mirror_that_was_moved_away_is_neither_used_nor_overwritten(tmp_path, hub, run, dest):
    run("org/model")
    push(dest)
    moved = hub.repos["other/kept"] = hub.repos.pop(MIRROR)
    hub.renamed[MIRROR], kept = "other/kept", moved.head

    run("org/model", tmp_path / "second")
    push(tmp_path / "second")

    assert (moved.head, hub.bytes_sent("other/kept")) == (kept, 0)
    assert MANIFEST in hub.repos[MIRROR].files


def test_a_model_card_that_the_hub_refuses_is_named_and_not_retried(hub, model, run, dest):
    (model / "README.md").write_text("---\nbase_model: /models/base\n---\n")
    hub.add("org/model", model)
    run("org/model")

    with pytest.raises(PermanentError, match=r"(?s)README\.md.*base_model"):
        push(dest)
