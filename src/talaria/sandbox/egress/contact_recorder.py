"""Records whom a command with the unrestricted network grant contacts, from the socket calls that the broker sees."""

from talaria.sandbox.network_access import UNOBSERVED_HOST
from talaria.util.addresses import IpAddress, format_authority

_DNS_PORT = 53


class ContactRecorder:
    """A datagram socket can reach any host until it is connected, so until then it counts as `UNOBSERVED_HOST`."""

    def __init__(self, contacted_hosts: set[str]) -> None:
        self._contacted_hosts = contacted_hosts
        self._unconnected_socket_count = 0
        self._has_unobserved_traffic = False

    def record_host(self, host: IpAddress, port: int) -> None:
        self._contacted_hosts.add(format_authority(str(host), port))

    def record_unobserved_traffic(self) -> None:
        self._has_unobserved_traffic = True
        self._contacted_hosts.add(UNOBSERVED_HOST)

    def record_unconnected_datagram_socket(self) -> None:
        self._unconnected_socket_count += 1
        self._contacted_hosts.add(UNOBSERVED_HOST)

    def record_datagram_connect(self, host: IpAddress, port: int) -> None:
        self._unconnected_socket_count = max(self._unconnected_socket_count - 1, 0)
        if not self._unconnected_socket_count and not self._has_unobserved_traffic:
            self._contacted_hosts.discard(UNOBSERVED_HOST)
        if not host.is_loopback or port == _DNS_PORT:  # `getaddrinfo` connects to localhost only to sort its results
            self.record_host(host, port)
