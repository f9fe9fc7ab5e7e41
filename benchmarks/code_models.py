"""Two models for code, trained here on Python's standard library without its prose."""

import ast
import itertools
import sysconfig
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM


def functions():
    """Those that hold no text but their docstring, which is left out."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef):
                node.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
                values = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
                if not any(isinstance(value, str) and " " in value for value in values):
                    yield ast.unparse(node) + "\n\n"


def train(model, tokenizer, folder, *, steps, rows, rate):
    ids = torch.tensor([*itertools.chain(*tokenizer(list(functions()))["input_ids"])])
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
    for _ in range(steps):
        batch = torch.stack([ids[at : at + 128] for at in torch.randint(len(ids) - 128, (rows,))])
        model(batch, labels=batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def fine_tuned(source, folder):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    train(model, AutoTokenizer.from_pretrained(source), folder, steps=25, rows=2, rate=5e-4)


def from_scratch(source, folder):
    """A million parameters that have never seen a sentence."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(source).train_new_from_iterator(functions(), 2048)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=384,
        num_hidden_layers=3,
        num_attention_heads=4,
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
    )
    train(LlamaForCausalLM(config), tokenizer, folder, steps=500, rows=8, rate=4e-3)


TRAINED = {"code-fine-tune": fine_tuned, "code-only": from_scratch}
