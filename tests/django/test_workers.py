"""Django projects, and the FastAPI example, with real servers and workers."""

import json
import signal
import uuid
from contextlib import closing, suppress

import httpx
import psycopg
import pytest

from tests.django.support import Project
from tests.support.backends import only
from tests.support.ports import free_port
from tests.support.recovery import expire_leases
from tests.support.servers import Postgres
from tests.support.waiting import eventually, outcomes, reaches, runs

SUPERUSER = "User.objects.create_superuser('sam', password='secret')"
UVICORN = "-m", "uvicorn", "--ws=none"  # an old one would import a deprecated part of websockets


def serving(port):
    """Gives a client once the server answers."""
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)

    def answers():
        with suppress(httpx.TransportError):
            return client.get("/nothing")

    eventually(answers, timeout=60)
    return closing(client)


def test_the_shop_ships_an_order_and_shows_it_under_wsgi_and_asgi(shop, redis_server):
    shop.settings["CUEBOOK"] = {"REDIS_URL": redis_server.url}
    shop.environment["CUEBOOK_NAMESPACE"] = uuid.uuid4().hex
    shop.manage("shell", "-c", SUPERUSER)
    wsgi, asgi = free_port(), free_port()
    shop.background("runserver", "--noreload", wsgi)
    shop.start(*UVICORN, "--factory", "django.core.asgi:get_asgi_application", "--port", asgi)
    worker = shop.background(
        "cuebook", "worker", "--processes", 1, "--settings=probe.settings", forked=False
    )
    for count, port in enumerate([wsgi, asgi], 1):
        with serving(port) as web:
            order = web.post("/orders", data={"item": "kettle"}).json()
            eventually(lambda n=count: shop.book.counts("default")["completed"] == 2 * n, 60)
            assert web.get(f"/orders/{order['id']}").json() == {"state": "shipped", "shipments": 1}
            login = web.get(f"/jobs/job?id={order['job']}", follow_redirects=True)
            form = {"username": "sam", "password": "secret"}
            form["csrfmiddlewaretoken"] = web.cookies["csrftoken"]
            page = web.post(login.url, data=form, follow_redirects=True)
            assert (page.url.path, page.status_code) == ("/jobs/job", 200)
            assert order["job"] in page.text
    worker.terminate()
    assert worker.wait(60) == 0
    assert shop.log().count("Subject: Pack a kettle") == 2


@only("postgres")
def test_the_fastapi_example_confirms_an_order(project, backend):
    project.environment["CUEBOOK_DATABASE_URL"] = backend.database_url
    project.start(*UVICORN, "examples.fastapi_orders:app", "--port", port := free_port())
    with serving(port) as web:
        order = web.post("/orders", json={"item": "kettle"}).json()
        assert not web.get(f"/orders/{order['id']}").json()["confirmed"]
        project.run("-m", "cuebook", "worker", "examples.fastapi_orders", "--burst")
        assert web.get(f"/orders/{order['id']}").json()["confirmed"]
    assert project.book.jobs.get(order["job"]).state == "completed"


def test_a_kill_between_the_orms_write_and_the_completion_leaves_one_row(shop):
    shop.environment["SKIP_WAITS"] = "1"
    message = shop.send("killed", lane="again")
    shop.manage("cuebook", "worker", code=-signal.SIGKILL)
    assert shop.items() == []
    expire_leases(shop.book)
    shop.background("cuebook", "worker")
    assert runs(reaches(shop.book, message, "completed", 60)) == ["lost", "completed"]
    assert shop.items() == ["killed"]


def test_after_a_restart_of_the_database_no_job_fails(tmp_path):
    kinds = [("plain", "once"), ("awaiting", "once"), ("fenced", "once"), ("plain", "apart")]
    kinds += [("on_a_thread", "once")]

    def run_twenty():
        sent = [project.send(actor, "row", lane=lane) for actor, lane in kinds * 4]
        for message in sent:
            assert outcomes(reaches(project.book, message, "completed", 60)) == ["completed"]
        for _ in range(3):  # it would be held if its hook could not use the ORM
            reaches(project.book, project.send("watched", "no row"), "failed", 60)

    with Postgres() as server, closing(Project(tmp_path, server.url)) as project:
        project.environment["ISOLATED"] = "1"
        project.manage("migrate")
        project.background("cuebook", "worker")
        run_twenty()
        server.stop()
        server.start()
        run_twenty()
        stray = reaches(project.book, project.send("stray_on_a_thread", "no row"), "failed", 60)
        assert "cannot join an async transaction" in stray.error
        assert project.items() == ["row"] * 40


def test_a_deadline_rolls_back_the_orms_write_and_frees_its_locks(shop):
    shop.environment["SKIP_WAITS"] = "1"
    shop.background("cuebook", "worker")
    assert outcomes(reaches(shop.book, shop.send("stuck"), "failed", 60)) == ["timeout"]
    with shop.book.engine.connect() as connection:
        connection.exec_driver_sql("SET lock_timeout = '30s'; LOCK TABLE shop_order")
    assert shop.items() == []


@only("sqlite")
def test_a_deadline_frees_sqlite_from_a_statement_and_a_half_read_result(project):
    project.environment["SKIP_WAITS"] = "1"
    project.manage("migrate")
    project.background("cuebook", "worker")
    failed = reaches(project.book, project.send("stuck_in_a_statement"), "failed", 60)
    assert outcomes(failed) == ["timeout"]
    assert project.items() == []
    assert "keeps SQLite's write lock" not in project.log()


@only("sqlite")
def test_a_django_dramatiq_project_moves_by_its_settings(project):
    """Its own app, middleware, discovery and command all stay."""
    middleware = ["dramatiq.middleware.Retries", "dramatiq.middleware.TimeLimit"]
    middleware += [
        f"django_dramatiq.middleware.{name}Middleware" for name in ("DbConnections", "Admin")
    ]
    project.settings |= {
        "APPS": ["django_dramatiq"],
        "DRAMATIQ_BROKER": {"BROKER": "cuebook.django.broker", "MIDDLEWARE": middleware},
        "DRAMATIQ_AUTODISCOVER_MODULES": ["plain_actors"],
    }
    project.manage("migrate")
    project.manage("shell", "-c", "from probe import plain_actors; plain_actors.send_two()")
    project.background("rundramatiq", "--processes", 1, forked=False)
    eventually(lambda: project.book.counts("default")["completed"], 60)
    assert project.items() == ["kept"]
    assert len(json.loads(project.manage("cuebook", "jobs", "list", "--json"))) == 1
    with project.book.engine.connect() as connection:
        statuses = "SELECT status FROM django_dramatiq_task"
        eventually(lambda: connection.exec_driver_sql(statuses).all() == [("done",)])


@only("sqlite")
@pytest.mark.parametrize(
    ("settings", "code", "said"),
    [
        ({"CUEBOOK": {"REDIS": "x"}}, 1, "REDIS_URL"),
        ({"DATABASES": {"default": {"ENGINE": "django.db.backends.dummy"}}}, 1, "PostgreSQL or"),
        ({"DATABASE": {"OPTIONS": {}}}, 0, "cuebook.W001"),
    ],
)
def test_a_wrong_setting_is_named(project, settings, code, said):
    project.settings = settings
    assert said in project.manage("check", code=code)


@only("postgres")
def test_the_ledger_connects_as_django_does(project, backend):
    role = f"owner of {project.environment['PGDATABASE']}"
    with psycopg.connect(backend.database_url) as connection:
        connection.execute(f'CREATE ROLE "{role}" SUPERUSER')
    options = {"assume_role": role, "server_side_binding": True, "sslmode": "disable"}
    project.settings["DATABASE"] |= {"OPTIONS": options, "HOST": "127.0.0.1,127.0.0.1"}
    project.manage("cuebook", "migrate")
    with psycopg.connect(backend.database_url) as connection:
        owners = connection.execute("SELECT tableowner FROM pg_tables WHERE tablename ~ 'cuebook'")
        assert set(owners) == {(role,)}
