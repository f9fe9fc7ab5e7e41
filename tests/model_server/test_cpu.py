import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quota", "threads"), [("150000 100000", 2), ("max 100000", 64), ("9900000 100000", 64)]
)
def test_threads_stay_within_a_containers_quota(tmp_path, monkeypatch, quota, threads):
    from paddock.model_server.cpu import limit_threads

    counts = [64]
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("torch.get_num_threads", lambda: counts[-1])
    monkeypatch.setattr("torch.set_num_threads", counts.append)
    (tmp_path / "cpu.max").write_text(quota)
    limit_threads(tmp_path / "cpu.max")
    assert counts[-1] == threads


@pytest.mark.slow
def test_a_weight_beyond_float16_is_not_clipped():
    import torch

    from paddock.model_server.cpu import halve_linears

    network = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False)).requires_grad_(False)
    network[0].weight.fill_(-1e6)
    halve_linears(network)
    assert network(torch.ones(1, 1)).item() == -1e6
