"""The fluency check on SmolLM2, sound and broken, and on models for code, on each engine.

It exits with 1 if a sound model fails or a broken one does not. vLLM has a test on the cluster.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.code_models import TRAINED
from paddock.errors import PaddockError
from paddock.lifecycle.submit import checking
from paddock.lifecycle.teardown import retiring
from tests.checks.broken_models import FAULTS, broken_copy
from tests.support.fixtures import Pipeline
from tests.support.needs import ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODES = {
    "transformers": ["none", "fp8", "fp8_block", "w4a16"],
    "llamacpp": ["none", "q8_0", "q4_k_m"],
}
REQUESTS = 8


def cases(engine):
    plain = MODES[engine][1]
    for mode in MODES[engine]:
        yield "sound", mode, {}, False
    yield "sound", plain, {"temperature": 2, "top_k": 0}, True
    for fault in FAULTS:
        yield fault, plain, {}, True
    for name in TRAINED:
        yield name, "none", {}, False


def timed(check, seconds):
    async def run(candidate):
        start = time.monotonic()
        outcome = await check(candidate)
        seconds.append(time.monotonic() - start)
        return outcome

    return run


def main(*engines):
    seconds, are_right = [], []
    checking.GATING_CHECKS.update({n: timed(c, seconds) for n, c in checking.GATING_CHECKS.items()})
    source = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as name:
        (models := Path(name, "models", "acme")).mkdir(parents=True)
        (models / "sound").symlink_to(source)
        for fault in FAULTS:
            broken_copy(source, models / fault, fault)
        for trained, train in TRAINED.items():
            train(source, models / trained)
        os.environ.update(PADDOCK_HOME=f"{name}/home", PADDOCK_MODELS_DIR=str(models.parent))
        os.environ["PADDOCK_STRESS_REQUESTS"] = str(REQUESTS)
        os.environ["PATH"] += f"{os.pathsep}{ROOT / '.tools/bin'}"
        pipeline = Pipeline(models.parent)
        print("engine, model, mode, sampling: bits per byte of the reference and the replies")
        for engine in engines or MODES:
            for model, mode, params, is_broken in cases(engine):
                label = f"{engine:13}{model:16}{mode:10}{json.dumps(params):34}"
                run = pipeline.register(
                    f"acme/{model}",
                    engine=engine,
                    quantization_mode=mode,
                    dedicated=True,
                    generation_params={"max_input_tokens": 256} | params,
                )
                try:
                    pipeline.finish(run)
                    pipeline.ledger.submissions.deactivate(run.submission_id, "the benchmark")
                    retiring.remove_service(pipeline.installation, run.submission_id)
                    failure = ""
                except PaddockError as error:
                    failure = error.message.splitlines()[0]
                finally:
                    pipeline.installation.platform.stop_all()
                are_right.append(bool(failure) == is_broken)
                if report := pipeline.get(run).result_of("fluency"):
                    bits = [report[key] or 0 for key in ("bits_per_byte", "reply_bits_per_byte")]
                    share = f"{seconds[-1] / seconds[-2]:.0%} of {seconds[-2]:.0f} s"
                    label += f"{report['language']:11}{bits[0]:5.2f}{bits[1]:6.2f}  {share}"
                print(label, failure)
    sys.exit(0 if all(are_right) else 1)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main(*sys.argv[1:])
