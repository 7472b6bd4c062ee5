"""Finds which user of this machine holds a TCP socket, through Linux's sock_diag(7). psutil does not report it."""

from __future__ import annotations

import ipaddress
import os
import socket
import struct
import sys

Address = tuple[str, int]

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_TCP_LISTEN = 10
_ALL_STATES = 0xFFFFFFFF
_ANY_INTERFACE_AND_COOKIE = bytes(4) + b"\xff" * 8
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_REQUEST = struct.Struct("=BB2xI48s")  # inet_diag_req_v2: family, protocol, states, socket
_ENDS = struct.Struct("!HH16s16s")  # inet_diag_sockid: local and remote port, local and remote host
_REPLY = struct.Struct("=xB62xII")  # inet_diag_msg: state, user, inode


def shows_users(listener: socket.socket) -> bool:
    """Return whether the system reports the owners of sockets, by testing it on one of this process's listeners."""
    nobody = ("::" if listener.family == socket.AF_INET6 else "0.0.0.0", 0)
    return _user(listener.getsockname()[:2], nobody, listening=True) == os.geteuid()


def is_ours(client: Address, server: Address) -> bool:
    """Return whether this user holds the client end of a connection.

    Root counts too, as it can read the data anyway.
    """
    return _user(client, server, listening=False) in (os.geteuid(), 0)


def _user(local: Address, remote: Address, *, listening: bool) -> int | None:
    """Return the id of the user who holds the socket with these two ends, or None if that is not known."""
    try:
        reply = _look_up(local, remote)
    except OSError:
        return None
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, user, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # A closed socket has no inode, and may show as root's. For a connection that is gone, Linux describes
    # whatever listens on its port.
    return int(user) if inode and (state == _TCP_LISTEN) == listening else None


def _look_up(local: Address, remote: Address) -> bytes:
    """Ask the kernel about one socket. Reading /proc/net/tcp is slow, and can skip a row while sockets come and go."""
    if sys.platform != "linux":
        raise OSError("sock_diag needs Linux")
    here, there = ipaddress.ip_address(local[0]), ipaddress.ip_address(remote[0])
    family = socket.AF_INET6 if here.version == 6 else socket.AF_INET
    ends = _ENDS.pack(local[1], remote[1], here.packed, there.packed)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES, ends + _ANY_INTERFACE_AND_COOKIE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request)
        return kernel.recv(8192)
