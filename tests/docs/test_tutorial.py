import sysconfig

from tests.docs.tutorial import follow
from tests.support.programs import ROOT


def test_the_tutorial(tmp_path):
    heartbeat = str(tmp_path / "heartbeat")
    programs = sysconfig.get_path("scripts")
    follow(tmp_path, programs, PYTHONPATH=str(ROOT), WORKER_HEARTBEAT_PATH=heartbeat)
