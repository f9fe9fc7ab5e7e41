"""Ten variants and ten adapters of SmolLM2: on one service, and each on a server of its own.

They are submitted one after another to the local stack, with the built-in engine. Memory is the
servers' proportional set size, once each model has answered its checks.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.prepare_stopwatch import ratio
from tests.support.models import write_adapter
from tests.support.stack import local_stack

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COUNT = 10
PARAMS = {"best_of": 2, "max_input_tokens": 128, "max_output_tokens": 8}
SHAPES = {
    "self_attn.q_proj": (576, 576),
    "self_attn.v_proj": (192, 576),
    "mlp.down_proj": (576, 1536),
}


def deploy(stack, request):
    """Its record, and its seconds outside the checks."""
    start = time.monotonic()
    name = stack.gateway.post("/models/submit", json=request).json()["submission_id"]
    record = stack.wait_until(name, "deployed")
    seconds = time.monotonic() - start
    record = stack.wait_until(name, lambda each: "stress_check" in each["stage_seconds"])
    stack.finish(record["run_id"])
    return record, seconds - record["stage_seconds"]["stress_check"]


def measure(stack, name, requests):
    records, seconds = zip(*(deploy(stack, request) for request in requests), strict=True)
    servers = {process for record in records for process in stack.servers(record)}
    memory = sum(process.memory_full_info().pss for process in servers)
    later = statistics.median(seconds[1:])
    print(f"{name:24}{len(servers):3} servers{memory / 1e6:7.0f} MB{later:6.1f} s outside checks")
    stack.run("teardown", *(each["submission_id"] for each in records), "--wait")
    return len(servers), memory, later


def main():
    settings = {"PADDOCK_MAX_SUBMISSIONS_PER_SERVICE": str(COUNT), "PADDOCK_STRESS_REQUESTS": "2"}
    modules = {
        f"model.layers.{n}.{name}": shape for n in range(30) for name, shape in SHAPES.items()
    }
    variants = [
        {"model_repo": MODEL, "generation_params": PARAMS | {"temperature": 0.5 + n / 20}}
        for n in range(COUNT)
    ]
    adapters = [{"model_repo": f"acme/lora-{n}", "generation_params": PARAMS} for n in range(COUNT)]
    ways = {
        "variants": (variants, {}, {"dedicated": True}),
        "adapters": (adapters, {"adapter_mode": "serve"}, {"adapter_mode": "merge"}),
    }
    met = []
    with tempfile.TemporaryDirectory() as folder, local_stack(folder, **settings) as stack:
        for n, request in enumerate(adapters, 1):
            write_adapter(
                Path(stack.models, request["model_repo"]), MODEL, modules=modules, spread=n / 1e3
            )
        for kind, (requests, shared, apart) in ways.items():
            servers, memory, seconds = measure(
                stack, f"{kind}, shared", [r | shared for r in requests]
            )
            _, all_memory, their_seconds = measure(
                stack, f"{kind}, apart", [r | apart for r in requests]
            )
            met += [
                ratio("servers", servers, high=1),
                ratio("times the memory of one model", memory / (all_memory / COUNT), high=1.3),
                ratio("a joiner's seconds outside checks", seconds, high=8),
                ratio("times as soon as with its own server", their_seconds / seconds),
            ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main()
