"""A system call filter for what Landlock or namespaces leave open. See seccomp(2).

A call is allowed, refused, or put to the broker, which can look at what a filter cannot, such as a path.

A filter is a BPF program, built here by joining bytes. A verdict is a piece of a program that ends in a return
on every path through it.
"""

import ctypes
import errno
import os
import socket
import struct

from .rules import ABI_SIGNALS, ABI_UNIX, syscall

# The machines that we can filter, each with its AUDIT_ARCH value.
MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# Each call's number on x86_64 and on aarch64, which lacks some of the older ones.
CALLS = {
    "seccomp": (317, 277),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "connect": (42, 203),
    "fcntl": (72, 25),
    "ioctl": (16, 29),
    "open": (2, None),
    "openat": (257, 56),
    "link": (86, None),
    "linkat": (265, 37),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utimensat": (280, 88),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
    "prlimit64": (302, 261),
    "setpriority": (141, 140),
    "ioprio_set": (251, 30),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "semget": (64, 190),
    "semop": (65, 193),
    "semctl": (66, 191),
    "semtimedop": (220, 192),
    "msgget": (68, 186),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "io_uring_setup": (425, 425),
    "inotify_add_watch": (254, 27),
    "fanotify_init": (300, 262),
    "syslog": (103, 116),
    "bpf": (321, 280),
    "setsockopt": (54, 208),
}
# Later calls, some of which change metadata, look absent, as on Linux 6.5.
LAST_KNOWN_CALL = 451
FIRST_X32_CALL = 0x40000000

METADATA_CALLS = ("chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "utimensat")
SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
TUNING_CALLS = ("prlimit64", "sched_setparam", "sched_setscheduler", "sched_setaffinity", "sched_setattr")
ATTRIBUTE_CALLS = ("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr")
KEY_RING_CALLS = ("add_key", "request_key", "keyctl")
ABSENT_CALLS = (
    # Stores that outlive a command.
    *("shmget", "shmat", "shmctl"),
    *("semget", "semop", "semctl", "semtimedop"),
    *("msgget", "msgsnd", "msgrcv", "msgctl"),
    *("mq_open", "mq_unlink"),
    *KEY_RING_CALLS,
    # Ways to watch others.
    *("inotify_add_watch", "fanotify_init", "syslog", "bpf"),
    # A way round this filter.
    "io_uring_setup",
    # Changes to files and processes that the broker does not judge.
    *("utime", "utimes", "futimesat", "ioprio_set"),
)
INODE_IOCTLS = [
    0x40086602,  # FS_IOC_SETFLAGS
    0x401C5820,  # FS_IOC_FSSETXATTR
    0x40087602,  # FS_IOC_SETVERSION
    0x40086604,  # its ext4 twin
    0x40806685,  # FS_IOC_ENABLE_VERITY
]
# These aim SIGIO at any process.
OWNER_IOCTLS = [0x8901, 0x8902]  # FIOSETOWN and SIOCSPGRP
OWNER_FCNTLS = [8, 15]  # F_SETOWN and F_SETOWN_EX
AT_FDCWD = -100
SOCKET_TYPE_MASK = 0xF  # The other bits of a socket's type are flags.

# BPF's instructions.
LOAD = 0x20
AND = 0x54
IF_EQUAL = 0x15
IF_GREATER = 0x25
IF_ANY_BIT = 0x45
RETURN = 0x06
INSTRUCTION_BYTES = 8

# Where a filter finds each part of a call, in struct seccomp_data.
NUMBER_OFFSET = 0
MACHINE_OFFSET = 4
ARGUMENTS_OFFSET = 16
ARGUMENT_BYTES = 8

# What a filter returns.
SECCOMP_RET_ALLOW = 0x7FFF0000
SECCOMP_RET_USER_NOTIF = 0x7FC00000
SECCOMP_RET_ERRNO = 0x00050000

# How it is installed.
SET_MODE_FILTER = 1
NEW_LISTENER = 8
WAIT_KILLABLE_RECV = 32


def _numbers_on_this_machine() -> dict[str, int]:
    is_aarch64 = os.uname().machine == "aarch64"
    numbers = {}
    for name, (on_x86_64, on_aarch64) in CALLS.items():
        number = on_aarch64 if is_aarch64 else on_x86_64
        if number is not None:
            numbers[name] = number
    return numbers


NUMBERS = _numbers_on_this_machine()


def _instruction(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value & 0xFFFFFFFF)


def _when(test: int, values: list[int], verdict: bytes) -> bytes:
    """Gives `verdict` if what was last loaded passes `test` against one of `values`, and otherwise goes on."""
    length = len(verdict) // INSTRUCTION_BYTES
    return b"".join(_instruction(test, value, skip_if_false=length) + verdict for value in values)


def _load_argument(index: int) -> bytes:
    """Loads the low 32 bits of an argument."""
    return _instruction(LOAD, ARGUMENTS_OFFSET + ARGUMENT_BYTES * index)


def _when_argument(index: int, values: list[int], verdict: bytes) -> bytes:
    """Gives `verdict` if an argument is one of `values`, and otherwise goes on with that argument loaded."""
    return _load_argument(index) + _when(IF_EQUAL, values, verdict)


ALLOW = _instruction(RETURN, SECCOMP_RET_ALLOW)
ASK_BROKER = _instruction(RETURN, SECCOMP_RET_USER_NOTIF)
DENIED = _instruction(RETURN, SECCOMP_RET_ERRNO | errno.EACCES)
ABSENT = _instruction(RETURN, SECCOMP_RET_ERRNO | errno.ENOSYS)
UNSUPPORTED = _instruction(RETURN, SECCOMP_RET_ERRNO | errno.ENOTSUP)
PRETEND_SUCCESS = _instruction(RETURN, SECCOMP_RET_ERRNO | 0)


def beside_namespaces() -> bytes:
    """Closes what no namespace covers: the kernel's key rings, and sockets to a virtual machine's host."""
    verdicts = {
        (*KEY_RING_CALLS, "io_uring_setup"): ABSENT,
        ("socket",): _when_argument(0, [socket.AF_VSOCK], DENIED) + ALLOW,
    }
    return _program(verdicts, last_call=FIRST_X32_CALL - 1)


def beside_landlock(abi: int, *, gpu: bool, network: bool, bridged: bool, listing: bool) -> bytes:
    """Closes what this version of Landlock leaves open.

    `bridged` is for a command that reaches one port and no network. `listing` is for one that may list folders
    which only the broker can open.
    """
    socket_pairs = _socket_verdict(network)
    sockets = socket_pairs
    socket_options = ALLOW
    if bridged:
        # Across a bridge, a Unix socket takes the place of each TCP one, and takes its options without complaint.
        sockets = _when_argument(0, [socket.AF_INET], ASK_BROKER) + socket_pairs
        socket_options = _when_argument(1, [socket.IPPROTO_TCP], PRETEND_SUCCESS) + ALLOW

    landlock_judges_connections = abi >= ABI_UNIX and not bridged
    connections = ALLOW if landlock_judges_connections else ASK_BROKER

    if abi >= ABI_SIGNALS:
        signals = ALLOW
        pidfd_signals = ALLOW
        fcntls = ALLOW
    else:
        signals = ASK_BROKER
        pidfd_signals = ABSENT
        fcntls = _when_argument(1, OWNER_FCNTLS, DENIED) + ALLOW

    by_open_flags = _when(IF_ANY_BIT, [_brokered_open_flags(gpu, listing)], ASK_BROKER) + ALLOW
    verdicts = {
        ("open",): _load_argument(1) + by_open_flags,
        ("openat",): _load_argument(2) + by_open_flags,
        ("link", "unlink"): ASK_BROKER,
        ("linkat", "unlinkat"): _when_argument(0, [AT_FDCWD], ASK_BROKER) + ALLOW,
        ("socket",): sockets,
        ("socketpair",): socket_pairs,
        ("setsockopt",): socket_options,
        ("connect",): connections,
        ("ioctl",): _when_argument(1, INODE_IOCTLS + OWNER_IOCTLS, DENIED) + ALLOW,
        ("fcntl",): fcntls,
        ("pidfd_send_signal",): pidfd_signals,
        ("setpriority",): ASK_BROKER,
        SIGNAL_CALLS: signals,
        TUNING_CALLS: _when_argument(0, [0], ALLOW) + ASK_BROKER,  # Process 0 is the caller.
        METADATA_CALLS: ASK_BROKER,
        ATTRIBUTE_CALLS: UNSUPPORTED,
        ABSENT_CALLS: ABSENT,
    }
    return _program(verdicts, last_call=LAST_KNOWN_CALL)


def _socket_verdict(network: bool) -> bytes:
    """Allows Unix sockets that must connect, and with `network` the internet's."""
    # A datagram socket can send to any address without connecting, even as one of a pair.
    connected_types: list[int] = [socket.SOCK_STREAM, socket.SOCK_SEQPACKET]
    load_type = _load_argument(1) + _instruction(AND, SOCKET_TYPE_MASK)
    unix_verdict = load_type + _when(IF_EQUAL, connected_types, ALLOW) + DENIED

    code = _when_argument(0, [socket.AF_UNIX], unix_verdict)
    if network:
        code += _when(IF_EQUAL, [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK], ALLOW)
    return code + DENIED


def _brokered_open_flags(gpu: bool, listing: bool) -> int:
    flags = os.O_RDWR  # Shared memory is opened to read and write.
    if gpu:
        flags |= os.O_WRONLY  # CUDA opens a thread's name to write.
    if listing:
        flags |= os.O_DIRECTORY
    return flags


def _program(verdicts: dict[tuple[str, ...], bytes], last_call: int) -> bytes:
    """Calls of another architecture, and those after `last_call`, look absent. One with no verdict is allowed."""
    code = _instruction(LOAD, MACHINE_OFFSET)
    code += _instruction(IF_EQUAL, MACHINES[os.uname().machine], skip_if_true=1)
    code += ABSENT
    code += _instruction(LOAD, NUMBER_OFFSET)
    code += _when(IF_GREATER, [last_call], ABSENT)
    for names, verdict in verdicts.items():
        numbers = [NUMBERS[name] for name in names if name in NUMBERS]
        code += _when(IF_EQUAL, numbers, verdict)
    return code + ALLOW


def install(code: bytes) -> int:
    """Filters this process and its descendants, and returns the descriptor on which their calls wait."""
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // INSTRUCTION_BYTES, ctypes.addressof(instructions))
    return syscall(NUMBERS["seccomp"], SET_MODE_FILTER, NEW_LISTENER | WAIT_KILLABLE_RECV, program)
