"""Load a result as the built-in engine would, and compare what it computes."""


def load(folder):
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def logits(model):
    import torch

    with torch.no_grad():
        return model(torch.arange(3, 67).reshape(2, 32)).logits.float()


def distance(ours, theirs):
    return float((logits(ours) - logits(theirs)).norm() / logits(theirs).norm())
