from paddock.processes.supervisor import MAX_RESTARTS, Supervisor, read_restarts


class Dying:
    log = "its log"

    def process(self):
        return None

    def stop(self):
        pass


def test_a_process_that_keeps_dying_is_started_ever_later_and_then_given_up(tmp_path):
    now, starts, report = 0, [], tmp_path / "restarts.json"
    supervisor = Supervisor({"api": Dying()}, lambda _: starts.append(now), report, lambda: now)
    while now < 100:
        supervisor.look()
        now += 1
    assert starts == [1, 4, 9, 18, 35]
    assert dict(read_restarts(report)["api"]) == {"count": MAX_RESTARTS, "given_up": True}
