"""The rule that keeps the suite on loopback, checked without opening a socket."""

import pytest

from tests.support.network import ConnectionRefusedByTests, audit


@pytest.mark.parametrize(
    "host", ["192.0.2.1", "2001:db8::1", "example.invalid", b"example.invalid", "localhost.invalid"]
)
def test_other_hosts_are_refused(host):
    for event, arguments in (("socket.connect", (None, (host, 443))), ("socket.getaddrinfo", (host, 443))):
        with pytest.raises(ConnectionRefusedByTests):
            audit(event, arguments)


@pytest.mark.parametrize("address", [("127.0.0.1", 1), ("::1", 1, 0, 0), ("localhost", 1), "a.sock"])
def test_loopback_is_allowed(address):
    assert audit("socket.connect", (None, address)) is None
