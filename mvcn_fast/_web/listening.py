"""The socket, which is taken before the model loads, so that a busy port is an immediate error."""

import errno
import socket

from mvcn_fast._common.errors import MVCNError

HOST, USUAL_PORT = "127.0.0.1", 8613


def listener(port: int | None, host: str = HOST) -> socket.socket:
    """With no port, the usual one, so that an open tab finds a restarted server, or else any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, USUAL_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None:
            return listener(0, host)
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise MVCNError(f"cannot listen on {host}: {error.strerror}") from error
        raise MVCNError(f"port {port} is in use or not allowed: choose another with --port") from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for its head
    return listening


def address_of(listening: socket.socket) -> str:
    host, port, *_ = listening.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
