"""Real vLLM, in its CPU build, started by the local platform on what Paddock has prepared."""

import asyncio
import os
import shlex
import shutil
import statistics
from dataclasses import replace

import pytest
import torch
from tokenizers import Tokenizer

from paddock.engines.vllm import MAX_STOP_STRINGS
from paddock.lifecycle.submit import deploying, preparing, templating
from paddock.responders.clients.client import EngineClient, EngineError
from paddock.responders.clients.protocol import Target
from paddock.serving.services import definition_of
from tests.engines.test_contract import COUNTING, REPO, Contract, Served, truth_of
from tests.engines.through_the_gateway import ThroughTheGateway
from tests.support.fixtures import Pipeline
from tests.support.models import save_adapter, save_model, write_tokenizer
from tests.support.servers import wait_for
from tests.support.vllm import CPU_ARGUMENTS, CPU_ENVIRONMENT, vllm_environment

pytestmark = pytest.mark.slow

# Whole blocks, heads of a size that vLLM has kernels for, and weights large enough to matter.
TINY = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "initializer_range": 0.05,
}
PROMPTS = [f"{word} is word {n}{word[0]}" for n, word in enumerate("abcdefghijklmnop")]

# Each kind that this CPU has a kernel for, with its stored mode and a kind that answers otherwise.
KINDS = {"fp8": ("fp8", "adapter"), "adapter": ("none", "fp8"), "int8": ("none", "adapter")}
if torch.backends.cpu.get_cpu_capability() == "AVX512":
    KINDS["w4a16"] = ("w4a16", "adapter")
if torch.cpu.get_capabilities().get("amx_tile"):
    KINDS["fp8_block"] = ("fp8_block", "adapter")


@pytest.fixture(scope="module")
def paddock(tmp_path_factory):
    folder, installed = tmp_path_factory.mktemp("vllm"), vllm_environment()
    program = folder / "vllm"
    program.write_text(
        # The kernel for 4-bit weights takes no float32.
        '#!/bin/sh\ncase "$*" in *four-bit*) dtype=--dtype=bfloat16;; esac\n'
        f'exec {shlex.quote(str(installed / "bin/vllm"))} "$@" '
        f"{shlex.join(CPU_ARGUMENTS)} $dtype\n"
    )
    program.chmod(0o755)
    environment = CPU_ENVIRONMENT | {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "PADDOCK_HOME": str(folder / "home"),
        "PADDOCK_MODELS_DIR": str(folder / "models"),
        "VLLM_CACHE_ROOT": str(installed / "cache"),
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        pipeline = Pipeline(folder / "models")
        try:
            yield pipeline
        finally:
            pipeline.installation.platform.stop_all()


def start(paddock, repo, mode, **fields):
    params = {"max_input_tokens": 160, "max_output_tokens": 24}
    run = paddock.register(
        repo, engine="vllm", quantization_mode=mode, generation_params=params, **fields
    )
    for step in (preparing.prepare_here, templating.template, deploying.deploy):
        step(paddock.installation, run)
    return run


def served(paddock, run):
    wait_for(lambda: deploying.is_ready(paddock.installation, run), "vLLM", 600, interval=0.5)
    submission = paddock.get(run)
    spec = definition_of(submission.service).spec
    tokenizer = Tokenizer.from_file(f"{submission.artifact['uri']}/tokenizer.json")
    return Served(Target.serving(submission.endpoint, submission.id, spec), tokenizer)


@pytest.fixture(scope="class")
def engine(paddock, smollm):
    (paddock.models / REPO).parent.mkdir(parents=True, exist_ok=True)
    (paddock.models / REPO).symlink_to(smollm)
    run = start(paddock, REPO, "none")
    ready = served(paddock, run)
    paddock.ledger.runs.mark_deployed(run)
    yield ready
    paddock.installation.platform.stop_all()


@pytest.fixture(scope="class")
def truth(smollm):
    return truth_of(smollm)


class TestUnquantized(Contract, ThroughTheGateway):
    def test_it_takes_as_many_stop_words_as_paddock_allows_it(self, engine):
        words = [f"never{number}" for number in range(MAX_STOP_STRINGS - 1)]
        assert engine.reply(COUNTING, words=[*words, ","]).text == " 13"

    def test_its_refusals_keep_their_status_and_cause(self, engine):
        async def ask(prompt):
            async with EngineClient(60) as client:
                body = {"model": engine.target.model, "prompt": prompt}
                await client.post(engine.target, "completions", body)

        with pytest.raises(EngineError, match=r"400: .*out of vocabulary"):
            asyncio.run(ask([10**6]))
        stranger = Served(replace(engine.target, model="other"), engine.tokenizer)
        with pytest.raises(EngineError, match="404: The model `other` does not exist"):
            stranger.complete(COUNTING)
        with pytest.raises(EngineError, match=r"400: .*context"):
            engine.stream(" a" * 600)
        assert engine.reply(COUNTING, max_output_tokens=3).text == " 13"


def save_int8(folder, source):
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    recipe = QuantizationModifier(targets="Linear", scheme="W8A8", ignore=["lm_head"])
    oneshot(model=str(source), recipe=recipe, output_dir=str(folder), pipeline="datafree")
    write_tokenizer(folder)


@pytest.fixture(scope="class")
def kinds(paddock):
    """Each kind's run, and the model that it should answer like. They start side by side."""
    base = save_model(paddock.models / "acme/base", **TINY)
    runs = {
        mode: start(paddock, "acme/base", mode) for mode in ("fp8", "fp8_block") if mode in KINDS
    }
    truths = dict.fromkeys([*runs, "int8"], truth_of(base))
    adapted = save_adapter(paddock.models / "acme/lora", base, "acme/base", lora_alpha=16)
    runs["adapter"] = start(paddock, "acme/lora", "none", adapter_mode="merge")
    adapted.merge_and_unload().save_pretrained(merged := paddock.models / "merged")
    truths["adapter"] = truth_of(merged)
    save_int8(paddock.models / "acme/int8", base)
    runs["int8"] = start(paddock, "acme/int8", "auto")
    if "w4a16" in KINDS:
        shutil.copytree(base, paddock.models / "acme/four-bit")
        runs["w4a16"] = start(paddock, "acme/four-bit", "w4a16")
        truths["w4a16"] = truth_of(paddock.get(runs["w4a16"]).artifact["uri"])
    yield {kind: (run, truths[kind]) for kind, run in runs.items()}
    paddock.installation.platform.stop_all()


def error(engine, truth):
    """How far the likeliest token's log-probability is off, as a share of its spread."""
    wanted = [truth(engine.ids(prompt))[-1].max().item() for prompt in PROMPTS]
    replies = [engine.reply(p, logprobs=True, max_output_tokens=1) for p in PROMPTS]
    errors = [abs(r.mean_logprob - value) for r, value in zip(replies, wanted, strict=True)]
    return statistics.mean(errors) / statistics.stdev(wanted)


class TestArtifacts:
    @pytest.mark.parametrize("kind", KINDS)
    def test_an_artifact_answers_like_its_source_and_unlike_another(self, paddock, kinds, kind):
        mode, other = KINDS[kind]
        run, truth = kinds[kind]
        assert paddock.get(run).artifact["quantization_mode"] == mode
        engine = served(paddock, run)
        assert error(engine, truth) < 0.5 < error(engine, kinds[other][1])
