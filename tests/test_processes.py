import json
import os
import sys

import psutil

from paddock.processes.daemon import Daemon
from tests.support.servers import wait_for


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_arguments_reach_the_program_as_text(tmp_path):
    daemon = Daemon(tmp_path, "echo")
    daemon.start(["echo", "$(id) `id` {{ 1/0 }}"], os.environ)
    assert wait_for(daemon.last_lines, "the output") == ["$(id) `id` {{ 1/0 }}"]


def test_stopping_ends_the_children_of_a_leader_that_was_killed(tmp_path):
    daemon = Daemon(tmp_path, "parent")
    code = "import subprocess as s; c = s.Popen(['sleep', '99'], start_new_session=True); "
    code += "print(c.pid, flush=True); c.wait()"
    daemon.start([sys.executable, "-c", code], os.environ)
    child = int(wait_for(daemon.last_lines, "the child")[0])
    daemon.process().kill()
    wait_for(lambda: daemon.process() is None, "the leader's end")
    assert not is_gone(child)
    daemon.stop()
    assert is_gone(child)


def test_a_stranger_with_a_recorded_pid_is_left_alone(tmp_path):
    with psutil.Popen(["sleep", "99"]) as stranger:
        record = {"pid": stranger.pid, "started": 1.0, "marker": "old"}
        (tmp_path / "server.pid").write_text(json.dumps(record))
        Daemon(tmp_path, "server").stop()
        survived = stranger.poll() is None
        stranger.kill()
    assert survived
