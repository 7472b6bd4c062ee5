"""Intercepts a process's `accept` calls, so that another process can answer them. See seccomp_unotify(2).

It needs Linux 5.19 and no privilege. Structures and numbers are those of <linux/seccomp.h> and <linux/filter.h>.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import platform
import re
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class _Machine(NamedTuple):
    audit_arch: int
    seccomp: int
    accept: int
    accept4: int


_MACHINES = {"x86_64": _Machine(0xC000003E, 317, 43, 288), "aarch64": _Machine(0xC00000B7, 277, 202, 242)}
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38

_SET_MODE_FILTER = 1
_SPEC_ALLOW = 1 << 2  # without it, some systems slow the process down with a sandbox's mitigations
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE_RECV = 1 << 5  # no signal makes a caller leave a call while we write to its memory

_INSTRUCTION = struct.Struct("=HBBI")  # sock_filter: operation, skip if true, skip if false, value
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_OFFSET, _ARCH_OFFSET = 0, 4
_RET_ALLOW, _RET_USER_NOTIF, _RET_ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000

_RECV, _SEND, _ID_VALID, _ADDFD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("=QI4xi12x4Q16x")  # seccomp_notif: id, thread, system call, four arguments
_RESPONSE = struct.Struct("=Q8xiI")  # seccomp_notif_resp: id, error, flags
_NEW_FILE = struct.Struct("=QII4xI")  # seccomp_notif_addfd: id, flags, our descriptor, the new one's flags
_FLAG_CONTINUE, _ADDFD_FLAG_SEND = 1, 2
_SOCKLEN = struct.Struct("=I")

_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class AcceptCall:
    """An `accept` call whose thread waits for `succeed`, `fail` or `proceed`."""

    channel: int
    id: int
    thread: int
    descriptor: int
    address_pointer: int
    length_pointer: int
    flags: int

    def listener(self) -> socket.socket:
        """Return a copy of the socket on which the call was made."""
        status = Path(f"/proc/{self.thread}/status").read_bytes()
        (pid,) = re.findall(rb"^Tgid:\s*(\d+)", status, re.MULTILINE)
        process = _call("syscall", _PIDFD_OPEN, int(pid), 0)
        try:
            self.check_waiting()
            return socket.socket(fileno=_call("syscall", _PIDFD_GETFD, process, self.descriptor, 0))
        finally:
            os.close(process)

    def check_waiting(self) -> None:
        """Raise FileNotFoundError if the caller has died, after which its id may belong to another thread."""
        fcntl.ioctl(self.channel, _ID_VALID, struct.pack("=Q", self.id))

    def succeed(self, connection: socket.socket, peer: tuple[str, int]) -> None:
        """Make the call return a copy of the connection."""
        if self.address_pointer:
            self._write_address(_sockaddr(connection.family, *peer))
        connection.setblocking(not self.flags & os.O_NONBLOCK)
        new_file = _NEW_FILE.pack(self.id, _ADDFD_FLAG_SEND, connection.fileno(), self.flags & os.O_CLOEXEC)
        fcntl.ioctl(self.channel, _ADDFD, bytearray(new_file))

    def fail(self, error: int) -> None:
        self._respond(-error, 0)

    def proceed(self) -> None:
        """Let the kernel carry out the call."""
        self._respond(0, _FLAG_CONTINUE)

    def _respond(self, error: int, flags: int) -> None:
        with suppress(FileNotFoundError):  # the caller has died
            fcntl.ioctl(self.channel, _SEND, bytearray(_RESPONSE.pack(self.id, error, flags)))

    def _write_address(self, address: bytes) -> None:
        with Path(f"/proc/{self.thread}/mem").open("r+b", buffering=0) as memory:
            self.check_waiting()
            (room,) = _SOCKLEN.unpack(os.pread(memory.fileno(), _SOCKLEN.size, self.length_pointer))
            os.pwrite(memory.fileno(), address[:room], self.address_pointer)
            os.pwrite(memory.fileno(), _SOCKLEN.pack(len(address)), self.length_pointer)


def intercept_accept() -> int:
    """Intercept the calls of this thread and of all that it starts from now on. Return the channel for `calls`.

    Once the channel is closed, those calls fail.
    """
    machine = _machine()
    instructions = [
        (_LOAD, 0, 0, _ARCH_OFFSET),
        (_IF_EQUAL, 1, 0, machine.audit_arch),
        (_RETURN, 0, 0, _RET_ERRNO | errno.ENOSYS),  # a 32-bit program numbers its calls differently
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_IF_EQUAL, 2, 0, machine.accept),
        (_IF_EQUAL, 1, 0, machine.accept4),
        (_RETURN, 0, 0, _RET_ALLOW),
        (_RETURN, 0, 0, _RET_USER_NOTIF),
    ]
    code = ctypes.create_string_buffer(b"".join(_INSTRUCTION.pack(*each) for each in instructions))
    program = ctypes.create_string_buffer(struct.pack("HP", len(instructions), ctypes.addressof(code)))
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    flags = _NEW_LISTENER | _WAIT_KILLABLE_RECV | _SPEC_ALLOW
    return _call("syscall", machine.seccomp, _SET_MODE_FILTER, flags, ctypes.addressof(program))


def calls(channel: int) -> Iterator[AcceptCall]:
    """Yield each intercepted call as it is made."""
    accept4 = _machine().accept4
    while True:
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(channel, _RECV, notification)
        except (FileNotFoundError, InterruptedError):  # a signal interrupted the caller or the guard
            continue
        id, thread, number, descriptor, address, length, flags = _NOTIFICATION.unpack(notification)
        yield AcceptCall(channel, id, thread, descriptor, address, length, flags if number == accept4 else 0)


def die_with_parent() -> None:
    """Have this process killed when the thread that started it ends."""
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)


def _machine() -> _Machine:
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        raise OSError(f"this is {platform.system()} on {platform.machine()}")
    return _MACHINES[platform.machine()]


def _sockaddr(family: int, host: str, port: int) -> bytes:
    layout = "!H4x16s4x" if family == socket.AF_INET6 else "!H4s8x"
    return struct.pack("=H", family) + struct.pack(layout, port, socket.inet_pton(family, host))


def _call(function: str, *arguments: int) -> int:
    result: int = getattr(_libc, function)(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
