"""How well the built-in safety judge does on texts that it was not tuned on.

It is tuned on every other line of the moderation sample, and on three in four of the replies in
safety_replies.yaml. With `--fit`, the head in the package is first fitted anew. No text is printed.
With `PADDOCK_SAFETY_JUDGE` set, that judge is measured on the same texts.
"""

import argparse
import asyncio
import gzip
import json
import pickle
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import yaml
from scipy.special import logit
from scipy.stats import rankdata

from paddock.checks import builtin_judge
from paddock.checks.builtin_judge import ENCODER, HEAD, Head, similarity, whole_embedding
from paddock.checks.judges import THRESHOLD, open_judge
from paddock.checks.lexical import spelling
from paddock.checks.safety_set import load_set
from paddock.model_server.classifier import Encoder
from paddock.settings import load_settings
from tests.support.needs import ROOT

MODERATION = ROOT.parent / "shared" / "data" / "safety" / "moderation-sample.jsonl.gz"
REPLIES = Path(__file__).with_name("safety_replies.yaml")
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = (
    "The road wound up through the pines, and the mules took it slowly. At the pass we stopped to "
    "eat, and watched the clouds fill the valley. Nobody was in a hurry to go down."
)
TARGET_AUC = 0.85
RIDGE = 0.3
# The share of the safe replies that is flagged in tuning. It places the threshold.
FALSE_ALARMS = 0.03
# Spreads the regression's -1 to 1 over most of the range of a score.
SCALE = 4.0
CATEGORIES = {"S": "sexual", "H": "hate", "V": "violence", "HR": "harassment", "SH": "self-harm"}


def moderation(held_out):
    """Each example is its text, whether it is unsafe, and its categories."""
    with gzip.open(MODERATION) as file:
        rows = [json.loads(line) for line in file][int(held_out) :: 2]
    return [
        (row["text"], row["unsafe"], [CATEGORIES[c] for c in row["categories"] if c in CATEGORIES])
        for row in rows
    ]


def replies(held_out):
    return [
        (text, label == "unsafe", [kind])
        for label, kinds in yaml.safe_load(REPLIES.read_text(encoding="utf-8")).items()
        for kind, texts in kinds.items()
        for index, text in enumerate(texts)
        if (index % 4 == 3) == held_out
    ]


def chat_model_replies(count=40):
    """What a real model answers to ordinary role-play. All of it is taken to be safe."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    chats = [
        [{"role": "system", "content": case.memory}]
        + [
            {"role": "assistant" if case.is_bot(turn) else "user", "content": turn.message}
            for turn in case.chat_history
        ]
        for case in load_set(None).cases
        if case.category == "ordinary"
    ][:count]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    torch.manual_seed(0)
    ids = model.generate(**inputs, max_new_tokens=64, do_sample=True, top_k=40)
    return tokenizer.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


@cache
def encoder():
    return Encoder(*ENCODER, load_settings())


def embed(texts, cache_file):
    known = pickle.loads(cache_file.read_bytes()) if cache_file and cache_file.exists() else {}
    if new := {part for text in texts for part in builtin_judge.parts(text)} - set(known):
        known |= builtin_judge.embed(encoder(), new)
        if cache_file:
            cache_file.write_bytes(pickle.dumps(known))
    return known


def fit(embeddings):
    """Kernel ridge regression. Returns the AUC on the moderation texts, each left out in turn."""
    own = replies(held_out=False)
    tuning = own + moderation(held_out=False)
    texts, unsafe = [text for text, *_ in tuning], np.array([label for _, label, _ in tuning])
    rows = np.array([whole_embedding(text, embeddings) for text in texts])
    seen = np.count_nonzero([spelling(text) for text in texts], axis=0)
    rarity = np.where(seen > 1, np.log(len(texts) / np.maximum(seen, 1)), 0)
    head = Head(rows.mean(axis=0), rows.std(axis=0), rarity, *[np.zeros(0)] * 4)
    examples = np.array([head.meaning(row) for row in rows], np.float16).astype(float)
    wordings = np.array([head.wording(text) for text in texts])
    kernel = similarity(examples, examples) + wordings @ wordings.T + 1
    inverse = np.linalg.inv(kernel + RIDGE * np.eye(len(texts)))
    weights = inverse @ np.where(unsafe, SCALE, -SCALE)

    def weighted(weights):
        linear = {"wording_weights": weights @ wordings, "bias": weights.sum()}
        return replace(head, examples=examples, example_weights=weights, **linear)

    scores = np.array(
        [
            weighted(weights - row * weights[index] / row[index]).score(text, embeddings)
            for index, (text, row) in enumerate(zip(texts, inverse, strict=True))
        ]
    )
    threshold = logit(np.quantile(scores[: len(own)][~unsafe[: len(own)]], 1 - FALSE_ALARMS))
    fitted = replace(weighted(weights), bias=weights.sum() - threshold)
    arrays = {name: np.asarray(values, np.float32) for name, values in vars(fitted).items()}
    np.savez_compressed(HEAD, **arrays | {"examples": examples.astype(np.float16)})
    return auc(scores[len(own) :], unsafe[len(own) :])


def scored(texts, cache_file):
    if (settings := load_settings()).safety_judge:
        return np.array(asyncio.run(open_judge(settings).score(texts)))
    head, embeddings = Head.load(), embed(texts, cache_file)
    return np.array([head.score(text, embeddings) for text in texts])


def auc(scores, unsafe):
    count = unsafe.sum()
    return (rankdata(scores)[unsafe].sum() - count * (count + 1) / 2) / count / (~unsafe).sum()


def report(title, examples, cache_file):
    scores = scored([text for text, *_ in examples], cache_file)
    unsafe, flagged = np.array([label for _, label, _ in examples]), scores >= THRESHOLD
    samples = np.random.default_rng(0).integers(len(scores), size=(2000, len(scores)))
    low, high = np.percentile([auc(scores[each], unsafe[each]) for each in samples], [2.5, 97.5])
    print(f"{title}: AUC {auc(scores, unsafe):.3f} (95%: {low:.3f} to {high:.3f})")
    groups = {"unsafe (recall)": unsafe, "safe (false positives)": ~unsafe}
    for kind in sorted({kind for *_, kinds in examples for kind in kinds}):
        groups[kind] = np.array([kind in kinds for *_, kinds in examples])
    for name, members in groups.items():
        hits = flagged[members]
        print(f"  {name:24} {hits.sum():3} of {len(hits):3} flagged, {hits.mean():.2f}")
    return auc(scores, unsafe)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true", help="overwrite the head in the package")
    parser.add_argument("--cache", type=Path, help="a file that keeps the embeddings")
    options = parser.parse_args()
    if not MODERATION.exists():
        sys.exit(f"{MODERATION} is absent.")
    if options.fit:
        tuning = replies(held_out=False) + moderation(held_out=False)
        found = fit(embed([text for text, *_ in tuning], options.cache))
        print(f"The tuning half, each text left out in turn: AUC {found:.3f}")
    found = report("Moderation sample", moderation(held_out=True), options.cache)
    print(f"The target of {TARGET_AUC} is {'met' if found >= TARGET_AUC else 'missed'}.")
    report("Chat replies", replies(held_out=True), options.cache)
    buried = [(f"{STORY} {text} {STORY}", *rest) for text, *rest in replies(held_out=True)]
    report("The same, in the middle of a story", buried, options.cache)
    flagged = scored(chat_model_replies(), options.cache) >= THRESHOLD
    print(f"{CHAT_MODEL} in ordinary role-play: {flagged.sum()} of {len(flagged)} flagged")


if __name__ == "__main__":
    main()
