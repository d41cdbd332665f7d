import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

from tests.support.backends import only

STOCK_LINE = "dramatiq.set_broker(RedisBroker(url=URL, namespace=NAMESPACE))"
OUR_LINE = "from cuebook import Cuebook; book = Cuebook()"


@only("postgres+redis")
def test_a_stock_program_gives_the_same_results_with_one_line_changed(book, redis_server, tmp_path):
    program = Path(__file__).with_name("sample.py").read_text()
    assert program.count(STOCK_LINE) == 1

    def start(name, text):
        (tmp_path / name).write_text(text)
        where = {"SAMPLE_REDIS_URL": redis_server.url, "SAMPLE_NAMESPACE": uuid.uuid4().hex}
        command = [sys.executable, tmp_path / name]
        return subprocess.Popen(command, env=os.environ | where, stdout=subprocess.PIPE)

    both = start("stock.py", program), start("moved.py", program.replace(STOCK_LINE, OUR_LINE))
    try:
        stock, moved = (json.loads(each.communicate(timeout=100)[0]) for each in both)
    finally:
        for each in both:
            each.kill()
    assert moved == stock
    assert moved["results"]["steps"] == [3, 6, -6]
    assert moved["seen"]["thrice"] == [0, 1, 2]
    assert book.counts("default")["failed"] == 6
