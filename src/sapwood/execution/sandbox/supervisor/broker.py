"""Answers the system calls that the filter holds back. See seccomp_unotify(2).

A command can rewrite a path after we have read it. So a call that we grant on the strength of a path is made
here, on the file that we checked, and a call is only let through where Landlock will still judge it.

Each decision returns the call's result, returns None to let the kernel go on with it, or raises OSError to refuse it.
"""

import _thread
import contextlib
import errno
import os
import re
import select
import socket

from . import bridge, process_tree
from .call import Call, c_int, c_string
from .order import LandlockTerms
from .rules import checked
from .seccomp import AT_FDCWD, METADATA_CALLS, SIGNAL_CALLS, SOCKET_TYPE_MASK, TUNING_CALLS

CALLS_ON_A_PROCESS = (*SIGNAL_CALLS, *TUNING_CALLS, "setpriority")
OPEN_CALLS = ("open", "openat")
AT_SYMLINK_NOFOLLOW = 0x100
MODE_WITHOUT_SETUID_OR_SETGID = 0o1777
TWO_TIMESPECS_BYTES = 32
MAX_ADDRESS_BYTES = 128
SHARED_MEMORY = re.compile(r"/dev/shm/(?!\.\.?$)([^/]+)")
THREAD_NAME = re.compile(r"/proc/(self|\d+)/task/\d+/comm")


class Broker:
    def __init__(self, terms: LandlockTerms) -> None:
        self._shared_memory = terms["shared_memory"]
        self._writable = tuple(folder + "/" for folder in (*terms["writable"], self._shared_memory))
        self._listable = terms["listable"]
        self._network = terms["network"]
        self._port = terms["port"]

    def serve(self, listener: int) -> None:
        """Answers calls until no process is left under the filter."""
        poller = select.poll()
        poller.register(listener, select.POLLIN)
        while True:
            _, events = poller.poll()[0]
            if events & select.POLLHUP:
                return
            try:
                call = Call(listener)
            except (FileNotFoundError, InterruptedError):
                continue
            if call.name == "connect":  # It may block until another process of the command acts.
                _thread.start_new_thread(self._answer, (call,))
            else:
                self._answer(call)

    def _answer(self, call: Call) -> None:
        try:
            call.reply(self._decide(call))
        except Exception as error:
            call.reply(0, getattr(error, "errno", None) or errno.EINVAL)

    def _decide(self, call: Call) -> int | None:
        if call.name in METADATA_CALLS:
            return self._change_metadata(call)
        if call.name == "connect":
            return self._connect(call)
        if call.name == "socket":
            return _give_unix_socket_for_tcp(call)
        if call.name in CALLS_ON_A_PROCESS:
            _check_target(call)
            return None
        # What is left is open, link and unlink, and their forms that end in "at".
        folder, *arguments = _arguments_with_folder(call)
        path_address, flags = arguments[:2]
        if call.name in OPEN_CALLS and _opens_to_list(flags):
            return self._open_listable(call, folder, path_address, flags)
        return self._redirect(call, arguments)

    def _check_writable(self, pinned_file: str) -> None:
        real_path = os.readlink(pinned_file)
        if not (real_path + "/").startswith(self._writable):
            raise OSError(errno.EACCES, "outside the workspace")

    def _open_listable(self, call: Call, folder: int, path_address: int, flags: int) -> int | None:
        """Landlock still judges whatever is opened through the descriptor that this gives."""
        follow = not flags & os.O_NOFOLLOW
        with contextlib.suppress(OSError), call.pinned(folder, call.read_path(path_address), follow) as file:
            if os.readlink(file) in self._listable:
                return call.open(file, os.O_DIRECTORY | (flags & os.O_CLOEXEC))
        return None

    def _change_metadata(self, call: Call) -> int:
        folder, path_address, *values = _metadata_arguments(call)
        follow = _follows_links(call.name, values)
        with call.pinned(folder, call.read_path(path_address), follow) as file:
            self._check_writable(file)
            if "chmod" in call.name:
                mode = values[0]
                os.chmod(file, mode & MODE_WITHOUT_SETUID_OR_SETGID)
            elif "chown" in call.name:
                user, group = values[:2]
                os.chown(file, c_int(user), c_int(group))
            else:
                times_address = values[0]
                times = call.read(times_address, TWO_TIMESPECS_BYTES) if times_address else None
                checked(process_tree.libc.utimensat(AT_FDCWD, file.encode(), times, 0))
        return 0

    def _connect(self, call: Call) -> int | None:
        """Connects a socket of our own, and puts it in the place of the caller's."""
        descriptor = c_int(call.arguments[0])
        address_size = min(call.arguments[2] & 0xFFFFFFFF, MAX_ADDRESS_BYTES)
        address = call.read(call.arguments[1], address_size)
        # A socket address is two bytes of family, and then a path, or a port and a host.
        is_unix = int.from_bytes(address[:2], "little") == socket.AF_UNIX
        destination = address[2:]
        if self._network and not is_unix:
            return None
        flags = _descriptor_flags(call.thread, descriptor)
        if is_unix and c_string(destination):
            connection = self._connect_unix(call, c_string(destination))
        elif not is_unix and self._is_allowed_port(destination):
            connection, bridge_end = socket.socketpair()
            bridge.join(bridge_end, self._port)
        else:
            raise OSError(errno.EACCES, "an address outside the sandbox")
        with connection:
            connection.setblocking(not flags & os.O_NONBLOCK)
            call.give_descriptor(connection.fileno(), flags, at=descriptor)
        return 0

    def _connect_unix(self, call: Call, path: str) -> socket.socket:
        with call.pinned(AT_FDCWD, path) as file:
            self._check_writable(file)
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(file)
        return connection

    def _is_allowed_port(self, destination: bytes) -> bool:
        if not self._port:
            return False
        return destination.startswith(self._port.to_bytes(2, "big") + socket.inet_aton("127.0.0.1"))

    def _redirect(self, call: Call, arguments: list[int]) -> int | None:
        """Gives the command a /dev/shm of its own, and lets CUDA believe that it has named its threads.

        `arguments` are the call's, from its first path on.
        """
        try:
            path = call.read_path(arguments[0])
        except OSError:
            return None
        if call.name in OPEN_CALLS and THREAD_NAME.fullmatch(path):
            file = os.devnull
        else:
            file = self._private_shared_memory(path)
        if not file:
            return None

        if call.name in ("unlink", "unlinkat"):
            os.unlink(file)
            return 0
        if call.name in ("link", "linkat"):
            # In linkat, the new path comes after a folder of its own.
            new_path_address = arguments[1] if call.name == "link" else arguments[2]
            os.link(file, self._private_shared_memory(call.read_path(new_path_address)))
            return 0
        flags, mode = arguments[1:3]
        return call.open(file, c_int(flags), mode & 0o777)

    def _private_shared_memory(self, path: str) -> str:
        """The command's own file for a path in /dev/shm, and "" for any other path."""
        match = SHARED_MEMORY.fullmatch(path)
        if not match:
            return ""
        os.makedirs(self._shared_memory, exist_ok=True)
        return f"{self._shared_memory}/{match[1]}"


def _give_unix_socket_for_tcp(call: Call) -> int:
    """The Unix socket can reach nothing until `connect` replaces it."""
    type_and_flags = call.arguments[1]
    if type_and_flags & SOCKET_TYPE_MASK != socket.SOCK_STREAM:
        raise OSError(errno.EACCES, "not a TCP socket")
    with socket.socket(socket.AF_UNIX) as substitute:
        substitute.setblocking(not type_and_flags & os.O_NONBLOCK)
        return call.give_descriptor(substitute.fileno(), type_and_flags)


def _arguments_with_folder(call: Call) -> list[int]:
    """A call's arguments, led by the folder that its path is relative to, as in the forms that end in "at"."""
    if call.name.endswith("at"):
        return call.arguments
    return [AT_FDCWD, *call.arguments]


def _opens_to_list(flags: int) -> bool:
    """Whether these flags open a folder, and only to read it."""
    return flags & (os.O_DIRECTORY | os.O_ACCMODE) == os.O_DIRECTORY


def _metadata_arguments(call: Call) -> list[int]:
    """A call's arguments in one form: a descriptor, the address of a path or 0, and then the rest."""
    if call.name in ("fchmod", "fchown"):
        descriptor, *values = call.arguments
        return [descriptor, 0, *values]
    return _arguments_with_folder(call)


def _follows_links(name: str, values: list[int]) -> bool:
    """`values` are the arguments after the path, of a call that changes metadata."""
    if name == "lchown":
        return False
    if name == "fchownat":
        return not values[2] & AT_SYMLINK_NOFOLLOW
    if name == "utimensat":
        return not values[1] & AT_SYMLINK_NOFOLLOW
    return True


def _descriptor_flags(thread: int, descriptor: int) -> int:
    with open(f"/proc/{thread}/fdinfo/{descriptor}", "rb") as info:
        words = info.read().split()  # pos: N flags: OCTAL ...
    return int(words[3], 8)


def _check_target(call: Call) -> None:
    """Refuses a call that is aimed at a process outside the command."""
    if not _targets_the_command(call):
        raise OSError(errno.ESRCH, "no such process in this command")


def _targets_the_command(call: Call) -> bool:
    target = c_int(call.arguments[0])
    if call.name == "setpriority":
        # Its first argument says whether the second is a process, a group or a user.
        if target != os.PRIO_PROCESS:
            return False
        target = c_int(call.arguments[1])
    if call.name == "kill" and target < -1:
        return process_tree.has_group(-target)
    return target == 0 or process_tree.has(target)
