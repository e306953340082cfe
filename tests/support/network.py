"""The suite refuses every connection that is not to loopback."""

import ipaddress
import sys

_SENDS = {"socket.connect", "socket.sendto"}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname"}


class ConnectionRefusedByTests(BaseException):
    """Not an `Exception`, so that no retry loop can swallow it."""


def is_loopback(host):
    if isinstance(host, bytes):
        host = host.decode()
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def audit(event, arguments):
    if event in _LOOKUPS:
        host = arguments[0]
    elif event in _SENDS and isinstance(address := arguments[1], tuple):
        host = address[0]
    else:
        return
    if host is not None and not is_loopback(host):
        raise ConnectionRefusedByTests(f"tests may reach only loopback, not {host!r}")


def refuse_the_outside():
    sys.addaudithook(audit)
