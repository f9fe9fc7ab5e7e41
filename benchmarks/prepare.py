"""`paddock prepare` against the usual ways, whole process against whole process, on the CPU.

Run `python -m benchmarks.prepare [PART...]`. The memory parts need 37 GB free in the temporary
folder. It exits with 1 if a target is missed.
"""

import argparse
import hashlib
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np

from benchmarks.prepare_inputs import LARGE, SMALL, weight_bytes, write_llama
from benchmarks.prepare_stopwatch import Run, measure, median, ratio, show
from paddock.weights.quantize import fp8
from tests.support.hub import Hub, Throttle
from tests.support.models import to_bytes
from tests.support.needs import TOOLS
from tests.support.proxy import Proxy
from tests.support.s3 import ADMIN, S3Server, seaweedfs

PREPARE = (sys.executable, "-m", "paddock", "prepare")
PYTHON = (sys.executable, "-c")
ROUNDS = 3
# Both transfers take about as long at these speeds, which leaves the least room to hide work in.
HUB_SPEED, S3_SPEED = 60e6, 35e6
MEMORY_PART_BYTES = 35e9

ONESHOT = """
import sys
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from transformers import AutoModelForCausalLM
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="auto")
recipe = QuantizationModifier(targets="Linear", scheme="FP8_DYNAMIC", ignore=["lm_head"])
oneshot(model=model, recipe=recipe)
model.save_pretrained(sys.argv[2])
"""
MODEL_FREE = """
import sys
from llmcompressor import model_free_ptq
model_free_ptq(*sys.argv[1:], scheme="FP8_DYNAMIC", ignore=["lm_head", "re:.*embed_tokens"])
"""
DOWNLOAD = """
import sys
from huggingface_hub import snapshot_download
snapshot_download(sys.argv[1], local_dir=sys.argv[2])
"""
UPLOAD = """
import pathlib, sys, boto3
client = boto3.client("s3")
for path in pathlib.Path(sys.argv[1]).iterdir():
    client.upload_file(str(path), "ready", f"alone/{path.name}")
"""
# All that comes before the first weight: loading the checks, reading the headers, judging them.
PLAN = """
import pathlib, sys, time
import paddock.submission.request
from paddock.settings import Settings
start = time.perf_counter()
from paddock.weights.plan import make_plan
make_plan(pathlib.Path(sys.argv[1]), settings=Settings())
print(time.perf_counter() - start)
"""


def cache_hit(*command, env=None):
    runs = [measure(*command, "--json", env=env) for _ in range(ROUNDS)]
    moved = sum(run.report["bytes_read"] + run.report["bytes_written"] for run in runs)
    return [
        ratio("seconds for a cache hit", median(runs).seconds, high=2),
        ratio("bytes that it moved", moved, high=0),
    ]


def folder_to_folder(model, work):
    print(f"Folder to folder, {weight_bytes(model) / 1e9:.1f} GB, median of {ROUNDS} rounds")
    ways = {
        "paddock prepare": PREPARE,
        "oneshot, save_pretrained": (*PYTHON, ONESHOT),
        "model_free_ptq": (*PYTHON, MODEL_FREE),
        "cp -r": ("cp", "-r"),
        # Of the others, only Paddock waits until its files are on the disk.
        "cp -r, then sync": ("sh", "-c", 'cp -r "$0" "$1" && sync "$1"/*'),
    }
    runs = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, command in ways.items():
            runs[name].append(measure(*command, model, work / "out", cached=model))
            shutil.rmtree(work / "out")
    ours, oneshot, free, copy, synced = [show(name, *runs[name]).seconds for name in ways]
    measure(*PREPARE, model, work / "out")
    plan = sorted(measure(*PYTHON, PLAN, model).report for _ in range(ROUNDS))[ROUNDS // 2]
    return [
        ratio("share that the checks add", plan / (ours - plan), high=0.1),
        ratio("times as fast as oneshot", oneshot / ours, low=6.5),
        ratio("times as fast as model_free_ptq", free / ours, low=3.5),
        ratio("times the time of cp", ours / copy),
        ratio("times the time of cp and sync", ours / synced, high=1),
        ratio(
            "peak memory in MB", max(r.peak_bytes for r in runs["paddock prepare"]) / 1e6, high=250
        ),
        *cache_hit(*PREPARE, model, work / "out"),
    ]


def kernel(model, work):
    """On one block, which stays in the CPU's cache as it does in a prepare."""
    values = np.random.default_rng(0).standard_normal((512, 2048))
    rows = np.frombuffer(to_bytes(values, "BF16"), np.uint16).reshape(values.shape)
    scales = fp8.row_scales("BF16", fp8.largest_magnitudes(rows))
    ways = {
        "the kernel": partial(fp8.quantize, "BF16", rows, scales, np.empty(rows.shape, np.uint8)),
        "memcpy": partial(np.copyto, rows.copy(), rows),
        "SHA-256": partial(hashlib.sha256, rows),
    }
    for name, way in ways.items():
        ratio(f"GB/s of {name} on a core", rows.nbytes / min(repeat(way, number=100)) / 1e7)
    return []


def hub_to_s3(model, work):
    print(f"Hub at {HUB_SPEED / 1e6:.0f} MB/s to S3 at {S3_SPEED / 1e6:.0f} MB/s")
    source, result = work / "in", work / "out"
    measure(*PREPARE, model, result)
    floor = max(weight_bytes(model) / HUB_SPEED, weight_bytes(result) / S3_SPEED)
    pace = Throttle(S3_SPEED).take
    with Hub() as hub, seaweedfs() as server, Proxy(server.port, pace=pace) as link:
        hub.add("org/model", model)
        hub.throttle = Throttle(HUB_SPEED)
        env = {**hub.env, **S3Server(link.port).env, "HF_HOME": str(work / "hf")}
        command = (*PREPARE, "org/model", "s3://ready/paddock")
        # This goes first, because a new SeaweedFS stalls writes for about 15 seconds.
        down = show("download alone", measure(*PYTHON, DOWNLOAD, "org/model", source, env=env))
        ours = show("paddock prepare", measure(*command, env=env))
        up = show("upload alone", measure(*PYTHON, UPLOAD, result, env=env))
        slower = max(down.seconds, up.seconds)
        met = [
            ratio("times the slower transfer alone", ours.seconds / slower, high=1.25),
            # On a busy machine the transfers fall behind their links, which flatters the above.
            ratio("times what the links allow", ours.seconds / floor),
            ratio("peak memory in GB", ours.peak_bytes / 1e9, high=1),
            *cache_hit(*command, env=env),
        ]
        shutil.rmtree(result)
        quantize = measure(*PYTHON, ONESHOT, source, result, cached=source)
        steps = (down, quantize, _s3cmd(result, link, work))
    usual = Run(sum(step.seconds for step in steps), max(step.peak_bytes for step in steps))
    show("download, oneshot, s3cmd", usual)
    ratio("times as fast as that", usual.seconds / ours.seconds)
    return met


def _s3cmd(folder, link, work):
    host = f"127.0.0.1:{link.port}"
    (work / "s3cfg").write_text(
        f"[default]\naccess_key = {ADMIN[0]}\nsecret_key = {ADMIN[1]}\nhost_base = {host}\n"
        f"host_bucket = {host}\nuse_https = False\nbucket_location = us-east-1\n"
    )
    return measure("s3cmd", "-c", work / "s3cfg", "put", "-r", f"{folder}/", "s3://ready/usual/")


def memory(model, work, shards):
    print("Peak memory, folder to folder")

    def peak(source):
        files = len(list(source.glob("*.safetensors")))
        name = f"{weight_bytes(source) / 1e9:.1f} GB in {files} file{'s' * (files > 1)}"
        run = show(name, measure(*PREPARE, source, work / "out"))
        shutil.rmtree(work / "out")
        return run.peak_bytes

    small, large = peak(model), peak(write_llama(work / "large", LARGE, shards))
    return [
        ratio("peak memory in GB", max(small, large) / 1e9, high=0.25),
        ratio("large over small", large / small, low=0.8, high=1.2),
    ]


PARTS = {
    "kernel": kernel,
    "folder": folder_to_folder,
    "network": hub_to_s3,
    "memory": partial(memory, shards=5),
    "memory-one-file": partial(memory, shards=1),
}


def _lacks(part, root):
    if part == "network":
        return " and ".join(name for name in ("weed", "s3cmd") if not shutil.which(name))
    if part.startswith("memory") and shutil.disk_usage(root).free < MEMORY_PART_BYTES:
        return f"{MEMORY_PART_BYTES / 1e9:.0f} GB more in {root} (TMPDIR moves it)"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    for name in [name for name in os.environ if name.startswith(("PADDOCK_", "AWS_"))]:
        del os.environ[name]
    programs = (Path(sys.executable).parent, TOOLS, os.environ["PATH"])
    met = []
    with tempfile.TemporaryDirectory(prefix="paddock-bench-") as root:
        os.environ.update(PADDOCK_HOME=root, PATH=os.pathsep.join(map(str, programs)))
        model = write_llama(Path(root) / "model", SMALL, shards=2)
        for part in parts:
            if lacking := _lacks(part, root):
                print(f"The part `{part}` did not run: it needs {lacking}.")
                met.append(False)
                continue
            with tempfile.TemporaryDirectory(dir=root) as work:
                met += PARTS[part](model, Path(work))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
