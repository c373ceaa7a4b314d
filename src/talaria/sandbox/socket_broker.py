"""Performs the socket calls of a sandboxed command, whose addresses a seccomp filter cannot read."""

import asyncio
import errno
import fcntl
import os
import socket
import struct
import threading
from collections.abc import Coroutine
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from talaria.sandbox import syscalls
from talaria.sandbox.egress.command_proxy import CommandProxy
from talaria.sandbox.egress.contact_recorder import ContactRecorder
from talaria.sandbox.listening_sockets import ListeningSockets, is_connected
from talaria.sandbox.notification import CONTINUE, ID_VALID, Syscall, close_on_exit, inject_descriptor, send_response
from talaria.sandbox.profile import SandboxProfile
from talaria.util.addresses import IpAddress

_SEND_SYSCALLS = ("sendto", "sendmsg", "sendmmsg")  # forwarded only if they connect implicitly
SOCKET_SYSCALLS = ("connect", "socket", "bind", "listen", *_SEND_SYSCALLS)
_MAX_PENDING_CONNECTS = 256
_MAX_CREATED_SOCKETS = 128


class SocketBroker:
    """Handles the `SOCKET_SYSCALLS` of one sandboxed command."""

    def __init__(
        self,
        profile: SandboxProfile,
        listening_sockets: ListeningSockets,
        proxy: CommandProxy | None,
        *,
        can_borrow_sockets: bool,
    ) -> None:
        self._sandbox_profile = profile
        self._listening_sockets = listening_sockets
        self._proxy = proxy
        self._recorder = ContactRecorder(proxy.access.contacted_hosts if proxy else set())
        self._can_borrow_sockets = can_borrow_sockets
        self._created_sockets: dict[int, socket.socket] = {}  # by inode, until they are bound or connected
        self._connect_slots = threading.BoundedSemaphore(_MAX_PENDING_CONNECTS)

    def close(self) -> None:
        while self._created_sockets:
            self._created_sockets.popitem()[1].close()

    def handle_syscall(self, notify_fd: int, syscall: Syscall) -> None:
        if syscall.name == "connect":
            self._start_connect(notify_fd, syscall)
        elif syscall.name in _SEND_SYSCALLS:
            self._recorder.record_unobserved_traffic()
            send_response(notify_fd, syscall, flags=CONTINUE)
        elif syscall.name == "socket" and self._sandbox_profile.network:  # only datagram sockets are forwarded
            self._recorder.record_unconnected_datagram_socket()
            send_response(notify_fd, syscall, flags=CONTINUE)
        elif syscall.name == "socket":
            self._create_socket(notify_fd, syscall)
        elif syscall.name in ("bind", "listen") and not self._can_borrow_sockets:
            # The broker created the socket, so it is already bound to the loopback device.
            inode = syscall.get_socket_inode()
            if created_socket := self._created_sockets.pop(inode, None):
                created_socket.close()
            if syscall.name == "listen":
                self._listening_sockets.register_socket(inode, self._sandbox_profile)
            send_response(notify_fd, syscall, flags=CONTINUE)
        elif syscall.name == "listen":
            with socket.socket(fileno=syscall.copy_descriptor()) as server:
                self._listening_sockets.listen(server, syscall.get_int_argument(1), self._sandbox_profile)
                if self._sandbox_profile.network and _is_exposed(server):
                    self._recorder.record_unobserved_traffic()
            send_response(notify_fd, syscall)

    def _create_socket(self, notify_fd: int, syscall: Syscall) -> None:
        if len(self._created_sockets) >= _MAX_CREATED_SOCKETS:
            self._created_sockets.pop(next(iter(self._created_sockets))).close()
        created_socket = socket.socket(
            syscall.get_int_argument(0), syscall.get_int_argument(1), syscall.get_int_argument(2)
        )
        self._created_sockets[os.fstat(created_socket.fileno()).st_ino] = created_socket
        if created_socket.family != socket.AF_UNIX:
            created_socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        inject_descriptor(notify_fd, syscall, created_socket.fileno(), syscall.arguments[1])

    def _start_connect(self, notify_fd: int, syscall: Syscall) -> None:
        address = syscall.read_memory(1, min(syscall.get_int_argument(2), 128))
        with ExitStack() as cleanup:
            client = cleanup.enter_context(self._get_client_socket(syscall))
            call = _ConnectCall(self._connect_slots, os.dup(notify_fd), syscall, client)
            cleanup.callback(os.close, call.notify_fd)
            if client.family == socket.AF_UNIX:
                self._connect_unix(call, address[2:])
            elif coroutine := self._connect_inet(call, address):
                assert self._proxy
                task = self._proxy.start_task(coroutine)
                task_cleanup = cleanup.pop_all()
                task.add_done_callback(lambda _: call.finish_task(task, task_cleanup))

    def _get_client_socket(self, syscall: Syscall) -> socket.socket:
        if self._can_borrow_sockets:
            return socket.socket(fileno=syscall.copy_descriptor())
        inode = syscall.get_socket_inode()
        if client := self._created_sockets.pop(inode, None):
            return client
        # Some programs connect again to get the result of the first attempt.
        raise OSError(errno.EISCONN if is_connected(inode) else errno.ECONNREFUSED, "")

    def _connect_unix(self, call: _ConnectCall, name: bytes) -> None:
        file_fd = self._listening_sockets.authorize_unix_connect(name, self._sandbox_profile, call.syscall.open_path)
        if file_fd is not None:
            name = b"/proc/self/fd/%d\0" % file_fd
        call.complete(struct.pack("H", socket.AF_UNIX) + name, file_fd)

    def _connect_inet(self, call: _ConnectCall, address: bytes) -> Coroutine[None, None, None] | None:
        """Start the connection, or return a coroutine that makes it if it involves the proxy or a decision."""
        is_unrestricted = self._sandbox_profile.network
        if not (endpoint := _parse_endpoint(call.client.family, address)):
            if not is_unrestricted:
                raise OSError(errno.ENETUNREACH, "")
            if call.client.type != socket.SOCK_STREAM:  # AF_UNSPEC disconnects it
                self._recorder.record_unconnected_datagram_socket()
            call.complete(address)
            return None
        host, port = endpoint
        is_stream = call.client.type == socket.SOCK_STREAM
        if not is_stream and not is_unrestricted:
            raise OSError(errno.ENETUNREACH, "")
        if is_stream and _has_peer(call.client):
            raise OSError(errno.EISCONN, "")
        if self._proxy and is_stream and self._proxy.is_proxy_endpoint(host, port):
            from talaria.sandbox.egress.redirect import redirect_to_proxy

            return redirect_to_proxy(self._proxy, call.client, call.complete, host.version)
        owner: str | None = "other"
        if host.is_loopback or host.is_unspecified:
            ipv6_only = host.version == 6 and host.is_loopback
            owner = self._listening_sockets.get_port_owner(port, self._sandbox_profile, ipv6_only=ipv6_only)
        if is_unrestricted:
            if not is_stream:
                self._recorder.record_datagram_connect(host, port)
            elif owner == "other":
                self._recorder.record_host(host, port)
        elif owner is None:
            raise OSError(errno.ECONNREFUSED, "")
        elif owner == "other":
            if not self._proxy:
                raise OSError(errno.ENETUNREACH, "")
            return self._connect_if_authorized(call, self._proxy, address, host, port)
        call.complete(address)
        return None

    async def _connect_if_authorized(
        self, call: _ConnectCall, proxy: CommandProxy, address: bytes, host: IpAddress, port: int
    ) -> None:
        from talaria.sandbox.egress.redirect import authorize_address, relay_to_address

        await authorize_address(proxy, host, port)
        fcntl.ioctl(call.notify_fd, ID_VALID, struct.pack("Q", call.syscall.id))  # fails if the caller stopped waiting
        if self._can_borrow_sockets or host.is_loopback or host.is_unspecified:
            self._recorder.record_host(host, port)
            call.complete(address)
        else:
            await relay_to_address(proxy, call.client, call.complete, host, port)


@dataclass
class _ConnectCall:
    """A `connect` call that waits for its response."""

    slots: threading.BoundedSemaphore
    notify_fd: int
    syscall: Syscall
    client: socket.socket
    is_completing: bool = False

    def complete(self, address: bytes, socket_file_fd: int | None = None) -> None:
        """Connect to `address` and respond, in a thread, because connecting can block. Close `socket_file_fd`."""
        with ExitStack() as cleanup:
            if socket_file_fd is not None:
                cleanup.callback(os.close, socket_file_fd)
            if not self.slots.acquire(blocking=False):
                raise OSError(errno.EAGAIN, "")
            cleanup.callback(self.slots.release)
            notify_fd = cleanup.enter_context(close_on_exit(os.dup(self.notify_fd)))
            client = cleanup.enter_context(socket.socket(fileno=os.dup(self.client.fileno())))
            arguments = (notify_fd, client, address, cleanup.pop_all())
        self.is_completing = True
        threading.Thread(target=self._connect_and_respond, args=arguments, daemon=True).start()

    def _connect_and_respond(self, notify_fd: int, client: socket.socket, address: bytes, cleanup: ExitStack) -> None:
        with cleanup:
            error_number = 0
            try:
                with client:
                    syscalls.invoke_syscall("connect", client.fileno(), address, len(address))
            except OSError as error:
                error_number = error.errno or errno.EACCES
            send_response(notify_fd, self.syscall, error=error_number)

    def finish_task(self, task: asyncio.Task[None], cleanup: ExitStack) -> None:
        """Respond with an error if `task` ended without completing the call."""
        with cleanup:
            error = None if task.cancelled() else task.exception()
            if not self.is_completing:
                error_number = (error.errno or errno.ETIMEDOUT) if isinstance(error, OSError) else errno.EACCES
                send_response(self.notify_fd, self.syscall, error=error_number)
            if error and not isinstance(error, OSError):
                raise error


def _parse_endpoint(family: int, address: bytes) -> tuple[IpAddress, int] | None:
    """Return the host and port in a packed `address`, or None unless it is an IP address of `family`."""
    if family not in (socket.AF_INET, socket.AF_INET6) or struct.unpack_from("H", address)[0] != family:
        return None
    host = IPv4Address(address[4:8]) if family == socket.AF_INET else IPv6Address(address[8:24])
    return host.ipv4_mapped or host if isinstance(host, IPv6Address) else host, int.from_bytes(address[2:4])


def _has_peer(client: socket.socket) -> bool:
    try:
        client.getpeername()
    except OSError:
        return False
    return True


def _is_exposed(server: socket.socket) -> bool:
    """Return whether other machines can connect to `server`."""
    return server.family != socket.AF_UNIX and not ip_address(server.getsockname()[0]).is_loopback
