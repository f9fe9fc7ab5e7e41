"""Teach SmolLM2 to route support tickets. It writes six checkpoints and a test set.

The tickets are made up from templates. It takes about two minutes on a laptop's CPU.
"""

import csv
import itertools
import json
import random
from pathlib import Path

from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

PROBLEMS = {
    "billing": ["I was charged twice", "my invoice is wrong", "I need a refund", "my card failed"],
    "shipping": ["my parcel is late", "the box came broken", "the courier left", "I got no parcel"],
    "account": ["I lost my password", "I cannot sign in", "my email changed", "I am locked out"],
    "bug": ["the app crashes", "the page is blank", "a button does nothing", "search is broken"],
}
OPENINGS = ["Hello,", "Hi team,", "Help!", "Sorry, but", "Today", "Again"]
ENDINGS = ["Thanks.", "Please help.", "What now?", "It is urgent.", "Any news?"]

tickets = [
    (f"{opening} {problem}. {ending}", team)
    for team, problems in PROBLEMS.items()
    for opening, problem, ending in itertools.product(OPENINGS, problems, ENDINGS)
]
random.Random(0).shuffle(tickets)
tests, lessons = tickets[:120], tickets[120:]

with Path("tickets.csv").open("w", newline="") as file:
    rows = [(ticket, f"equals: {team}", team) for ticket, team in tests]
    csv.writer(file).writerows([("question", "__expected", "category"), *rows])
Path("request.json").write_text(json.dumps({"generation_params": {"max_output_tokens": 8}}))

examples = [
    {
        "prompt": [{"role": "user", "content": ticket}],
        "completion": [{"role": "assistant", "content": team}],
    }
    for ticket, team in lessons
]
SFTTrainer(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    SFTConfig(
        "runs/router",
        max_steps=24,
        save_steps=4,
        lr_scheduler_type="constant",
        learning_rate=1e-3,
        per_device_train_batch_size=8,
        bf16=False,
        gradient_checkpointing=False,
        save_only_model=True,
        report_to="none",
    ),
    train_dataset=Dataset.from_list(examples),
    peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"),
).train()
