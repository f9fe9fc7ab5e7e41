"""`paddock fetch` against s5cmd, rclone and the AWS CLI, whole process against whole process.

Run `python -m benchmarks.fetch [--gigabytes N] [--rounds N]`. It needs 2.5 times that size free in
the temporary folder. It exits with 1 if a target is missed.
"""

import argparse
import hashlib
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.prepare_stopwatch import measure, ratio, show
from paddock.store.location import open_location
from paddock.store.manifest import MANIFEST, StoredFile
from paddock.store.reader import MIB
from tests.support.artifacts import manifest_of
from tests.support.needs import TOOLS
from tests.support.s3 import seaweedfs

SHARDS = 2
# Parallel reads of a file, and MiB in a part. Each peer is timed with the pair that suits it best.
TUNINGS = ((4, 64), (16, 16))
PADDOCK = "paddock fetch"


def store(location, size):
    block, files = random.Random(0).randbytes(8 * MIB), {}
    count = round(size / SHARDS / len(block))
    for shard in range(SHARDS):
        name, digest = f"model-{shard}.safetensors", hashlib.sha256()
        writer = location.open_writer(name, count * len(block))
        for number in range(count):
            data = f"{shard} {number:14}".encode() + block[16:]
            digest.update(data)
            writer.write(memoryview(data), lambda: None)
        writer.commit()
        files[name] = StoredFile(size=count * len(block), sha256=digest.hexdigest())
    location.write_bytes(MANIFEST, manifest_of(files).model_dump_json().encode())
    return location


def peers(uri, dest, streams, part, server, folder):
    """Each peer's command and environment."""
    s5cmd = (TOOLS / "s5cmd", "--endpoint-url", server.url, "cp", "-c", streams, "-p", part)
    yield "s5cmd", (*s5cmd, f"{uri}*", f"{dest}/"), {}
    rclone = (
        *(TOOLS / "rclone", "copy", "--config=", "--s3-provider=SeaweedFS", "--s3-env-auth"),
        *(f"--s3-endpoint={server.url}", "--ignore-checksum", "--multi-thread-cutoff=16M"),
        *(f"--multi-thread-streams={streams}", f"--multi-thread-chunk-size={part}M"),
        "--multi-thread-write-buffer-size=1M",
    )
    yield "rclone", (*rclone, uri.replace("s3://", ":s3:"), dest), {"AWS_CA_BUNDLE": ""}
    if aws := shutil.which("aws"):
        config = folder / f"aws-{streams}"
        config.write_text(
            f"[default]\ns3 =\n  max_concurrent_requests = {streams}\n"
            f"  multipart_chunksize = {part}MB\n  io_chunksize = 1MB\n"
        )
        command = (aws, "s3", "cp", "--recursive", "--quiet", uri, dest)
        yield "AWS CLI", command, {"AWS_CONFIG_FILE": str(config)}


def timed(command, env, dest, size):
    """The run, and the same run up to when its files are on the disk, as Paddock's are."""
    run = measure(*command, env=env)
    flush = flushed(dest)
    assert sum(path.stat().st_size for path in dest.glob("*.safetensors")) == size
    shutil.rmtree(dest)
    return run, run._replace(seconds=run.seconds + flush)


def flushed(dest):
    started = time.perf_counter()
    for path in dest.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return time.perf_counter() - started


def weights_in(location):
    return sum(size for name, size in location.sizes().items() if name != MANIFEST)


def compare(server, folder, gigabytes, rounds):
    dest = folder / "dest"
    # An installed program has its bytecode, whatever this checkout's environment says.
    common = server.env | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "pyc"),
    }
    small, large = (
        store(open_location(server.new_uri(), server.client), size * 1e9)
        for size in (gigabytes / 4, gigabytes)
    )

    def run(command, env, location=large):
        return timed(command, common | env, dest, weights_in(location))

    def fetch(location):
        return (sys.executable, "-m", "paddock", "fetch", location.uri, dest), {}

    for _, *first_run in [
        (PADDOCK, *fetch(small)),
        *peers(small.uri, dest, *TUNINGS[0], server, folder),
    ]:
        run(*first_run, small)
    small_runs = [run(*fetch(small), small)[0] for _ in range(rounds)]
    trials = {}
    for tuning in TUNINGS:
        for name, *peer in peers(large.uri, dest, *tuning, server, folder):
            trials.setdefault(name, []).append((run(*peer)[0].seconds, tuning, peer))
    contenders = {PADDOCK: fetch(large)}
    for name, (_, (streams, part), peer) in ((name, min(each)) for name, each in trials.items()):
        contenders[f"{name}, {streams} x {part} MiB"] = peer
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            runs[name].append(run(*contender))

    met = []
    # Only the second compares like with like, since a peer ends with its writes still in memory.
    ends = (("the process ends", None), ("the files are on the disk", 0.9))
    for index, (until, low) in enumerate(ends):
        print(f"{weights_in(large) / 1e9:.1f} GB in {SHARDS} files, until {until}")
        seconds = {
            name: show(name, *(pair[index] for pair in pairs)).seconds
            for name, pairs in runs.items()
        }
        ours = seconds.pop(PADDOCK)
        met.append(ratio("speed against the fastest peer", min(seconds.values()) / ours, low=low))
    print(f"{weights_in(small) / 1e9:.1f} GB")
    show(PADDOCK, *small_runs)
    peak = max(run.peak_bytes for run in (*small_runs, *(pair[0] for pair in runs[PADDOCK])))
    return all([*met, ratio("most memory at either size, in MB", peak / 1e6, high=500)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with seaweedfs() as server, tempfile.TemporaryDirectory(prefix="paddock-bench-") as folder:
        met = compare(server, Path(folder), options.gigabytes, options.rounds)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
