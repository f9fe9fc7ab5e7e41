"""The fluency check on SmolLM2, sound and broken, on each engine that runs here.

It exits with 1 if a sound model is flagged or a broken one is not. vLLM has a test on the cluster.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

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
# A quarter of the stress check's usual requests, each with less work, so that the share of the
# time is higher than with the defaults.
REQUESTS, PARAMS = 12, {"best_of": 4, "max_input_tokens": 512}


def cases(engine):
    plain = MODES[engine][1]
    for mode in MODES[engine]:
        yield "sound", mode, {}, False
        if mode == plain:
            yield "sound", mode, {"best_of": 1}, False
            yield "sound", mode, {"temperature": 2}, True
            yield "sound", mode, {"temperature": 2, "best_of": 1}, True
    for fault in FAULTS:
        yield fault, plain, {}, True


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
                    generation_params=PARAMS | params,
                )
                try:
                    report = pipeline.finish(run).result_of("fluency")
                    bits = [report[key] or 0 for key in ("bits_per_byte", "reply_bits_per_byte")]
                    share = f"{seconds[-1] / seconds[-2]:.0%} of {seconds[-2]:.0f} s"
                    print(f"{label}{bits[0]:5.2f}{bits[1]:6.2f}  {share}", *report["problems"])
                    are_right.append(bool(report["problems"]) == is_broken)
                    pipeline.ledger.submissions.deactivate(run.submission_id, "the benchmark")
                    retiring.remove_service(pipeline.installation, run.submission_id)
                except PaddockError as error:
                    print(f"{label}refused earlier: {error.message.splitlines()[0]}")
                    are_right.append(is_broken)
                finally:
                    pipeline.installation.platform.stop_all()
    sys.exit(0 if all(are_right) else 1)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main(*sys.argv[1:])
