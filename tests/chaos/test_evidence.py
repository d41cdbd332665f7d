"""The evidence of a failover holds what only the old primary had."""

from chaos import tables
from chaos.evidence import Replica


def test_a_setback_has_only_the_actions_that_the_replica_never_had(sqlite_book):
    flow = sqlite_book.actor(lambda n: None, actor_name="flow")
    flow.send(1)
    with sqlite_book.transaction() as connection:
        tables.create(connection, with_workflows=True)
        connection.execute(tables.ADD_ACTION, {"n": 1, "action": "signal"})
        replica = Replica(connection)
        connection.execute(tables.ADD_ACTION, {"n": 1, "action": "cancel"})
        flow.send(2)
        setbacks = replica.compare(connection, []).setbacks
    found = {n: (setback.lost, setback.undone.actions) for n, setback in setbacks.items()}
    assert found == {1: (False, {"cancel"}), 2: (True, set())}
