"""Loopback ports that no other run of these tests uses."""

import socket

# Below the ephemeral range, or a client could take the port of a broker that is restarting.
MARKER_PORTS = range(26000, 30000, 2)

_leases: list[socket.socket] = []


def lease_address() -> str:
    """The port before it stays bound until we exit, which marks it as taken."""
    for marker in MARKER_PORTS:
        lease = socket.socket()
        try:
            lease.bind(("127.0.0.1", marker))
            with socket.socket() as trial:
                trial.bind(("127.0.0.1", marker + 1))
        except OSError:
            lease.close()
        else:
            _leases.append(lease)
            return f"127.0.0.1:{marker + 1}"
    raise OSError("no port is free")
