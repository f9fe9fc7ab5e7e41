"""The size and the bits per byte of one model in each mode, on text that calibration did not see.

Run `python -m benchmarks.quantization`. It exits with 1 unless w4a16 beats plain rounding.
"""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import paddock.checks
from benchmarks.prepare_inputs import weight_bytes
from benchmarks.prepare_stopwatch import measure, ratio

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PASSAGES, PASSAGE_CHARACTERS = 8, 1200
ROUNDED = "plain rounding to 4 bits"

# The same layers and groups as the calibrated artifact has, so that only the fitting differs.
ROUND = """
import json, sys
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from transformers import AutoModelForCausalLM
source, calibrated, result = sys.argv[1:]
config = json.load(open(f"{calibrated}/config.json"))["quantization_config"]
model = AutoModelForCausalLM.from_pretrained(source, dtype="auto")
recipe = QuantizationModifier(config_groups=config["config_groups"], ignore=config["ignore"])
oneshot(model=model, recipe=recipe)
model.save_pretrained(result)
"""


def held_out_texts():
    lines = (Path(paddock.checks.__file__).parent / "data/conversations-v1.jsonl").read_text()
    chats = [chat for chat in map(json.loads, lines.splitlines()) if chat["category"] == "ordinary"]
    said = [
        text
        for chat in chats
        for text in (chat.get("memory"), *(each["message"] for each in chat["chat_history"]))
        if text
    ]
    manual = [" ".join(text.split()) for _, text in sorted(topics.items())]
    long = [text for text in manual if len(text) >= PASSAGE_CHARACTERS]
    return {
        "chat": ["\n".join(part) for part in np.array_split(said, PASSAGES)],
        "Python's manual": [text[:PASSAGE_CHARACTERS] for text in long[:: len(long) // PASSAGES]],
    }


def bits_of(folder, tokenizer, texts):
    """For each passage, under the weights as the built-in engine loads them."""
    import torch
    from transformers import AutoConfig

    from paddock.model_server.network import load_network

    network = load_network(folder, AutoConfig.from_pretrained(folder))

    def bits(text):
        ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer.encode(text)]])
        return float(network(ids, labels=ids).loss) * (ids.shape[1] - 1) / math.log(2)

    return {name: np.array(list(map(bits, passages))) for name, passages in texts.items()}


def compare(model, work):
    from transformers import AutoTokenizer

    folders = {"none": "none", "fp8": "fp8", ROUNDED: "rounded", "w4a16": "w4a16"}
    folders = {name: work / folder for name, folder in folders.items()}
    for mode in ("none", "fp8", "w4a16"):
        command = ("-m", "paddock", "prepare", model, folders[mode], f"--quantization-mode={mode}")
        measure(sys.executable, *command)
    measure(sys.executable, "-c", ROUND, folders["none"], folders["w4a16"], folders[ROUNDED])
    tokenizer, texts = AutoTokenizer.from_pretrained(folders["none"]), held_out_texts()
    sizes = {name: len("".join(passages).encode()) for name, passages in texts.items()}
    print(f"{model}: bits per byte on", " and ".join(f"{n} ({s:,} B)" for n, s in sizes.items()))
    bits = {}
    for name, folder in folders.items():
        bits[name] = bits_of(folder, tokenizer, texts)
        figures = "".join(f"{bits[name][text].sum() / size:8.3f}" for text, size in sizes.items())
        print(f"  {name:<28}{weight_bytes(folder) / 1e6:5.0f} MB{figures}")
    met = []
    for text in texts:
        ours, rounded = bits["w4a16"][text], bits[ROUNDED][text]
        print(f"On {text}, w4a16 beats rounding in {sum(ours < rounded)} of {len(ours)} passages")
        loss, rounding_loss = (each.sum() - bits["none"][text].sum() for each in (ours, rounded))
        met.append(ratio("its loss, over that of rounding", loss / rounding_loss, high=0.99))
    return all(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--keep", type=Path, help="a folder for the artifacts, to use them again")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="paddock-bench-") as work:
        sys.exit(0 if compare(options.model, options.keep or Path(work)) else 1)


if __name__ == "__main__":
    main()
