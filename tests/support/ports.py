"""Loopback ports that nothing else will take before their server starts."""

import atexit
import random
import socket

# Below the ports that Linux (from 32768) and macOS (from 49152) give to clients.
PORTS = range(15_000, 32_000)


def free_port() -> int:
    """A TCP port that stays this process's own, also while its server is stopped.

    The UDP port of the same number is the lock: other test processes fail to bind it, and the
    system releases it however this process ends.
    """
    for port in random.SystemRandom().sample(PORTS, 500):
        lock = socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            lock.close()
        else:
            atexit.register(lock.close)
            return port
    raise OSError(f"no free port between {PORTS.start} and {PORTS.stop}")
