"""A system call filter for what Landlock or namespaces leave open. See seccomp(2).

A call is allowed, refused, or put to the broker, which can look at what a filter cannot, such as a path.
"""

import ctypes
import errno
import os
import socket
import struct

from .rules import ABI_SIGNALS, ABI_UNIX, syscall

# Machine: its column in CALLS, and its AUDIT_ARCH value.
MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
CALLS = """seccomp 317 277  socket 41 198  socketpair 53 199  connect 42 203  fcntl 72 25  ioctl 16 29
    open 2 -  openat 257 56  link 86 -  linkat 265 37  unlink 87 -  unlinkat 263 35
    chmod 90 -  fchmod 91 52  fchmodat 268 53  chown 92 -  fchown 93 55  lchown 94 -  fchownat 260 54
    utimensat 280 88  utime 132 -  utimes 235 -  futimesat 261 -
    setxattr 188 5  lsetxattr 189 6  fsetxattr 190 7  removexattr 197 14  lremovexattr 198 15
    fremovexattr 199 16  kill 62 129  tkill 200 130  tgkill 234 131  rt_sigqueueinfo 129 138
    rt_tgsigqueueinfo 297 240  pidfd_send_signal 424 424  prlimit64 302 261  setpriority 141 140
    ioprio_set 251 30  sched_setparam 142 118  sched_setscheduler 144 119  sched_setaffinity 203 122
    sched_setattr 314 274  shmget 29 194  shmat 30 196  shmctl 31 195  semget 64 190  semop 65 193
    semctl 66 191  semtimedop 220 192  msgget 68 186  msgsnd 69 189  msgrcv 70 188  msgctl 71 187
    mq_open 240 180  mq_unlink 241 181  add_key 248 217  request_key 249 218  keyctl 250 219
    io_uring_setup 425 425  inotify_add_watch 254 27  fanotify_init 300 262  syslog 103 116  bpf 321 280
    setsockopt 54 208"""
# Later calls, some of which change metadata, look absent, as on Linux 6.5.
LAST_KNOWN_CALL = 451
X32_CALLS = 0x40000000

METADATA = "chmod fchmod fchmodat chown fchown lchown fchownat utimensat"
SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
TUNING = "prlimit64 sched_setparam sched_setscheduler sched_setaffinity sched_setattr"
ATTRIBUTES = "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
# Stores that outlive a command, ways to watch others, and a way round this filter.
ABSENT = """shmget shmat shmctl semget semop semctl semtimedop msgget msgsnd msgrcv msgctl mq_open mq_unlink
    add_key request_key keyctl inotify_add_watch fanotify_init syslog bpf io_uring_setup
    utime utimes futimesat ioprio_set"""
# FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, FS_IOC_SETVERSION and its ext4 twin, FS_IOC_ENABLE_VERITY.
INODE_IOCTLS = [0x40086602, 0x401C5820, 0x40087602, 0x40086604, 0x40806685]
# These aim SIGIO at any process: FIOSETOWN and SIOCSPGRP; F_SETOWN and F_SETOWN_EX.
OWNER_IOCTLS, OWNER_FCNTLS = [0x8901, 0x8902], [8, 15]
AT_FDCWD = -100

ALLOW, ASK, REFUSE = 0x7FFF0000, 0x7FC00000, 0x00050000
LOAD, AND, IF_EQUAL, IF_GREATER, IF_ANY_BIT, RETURN = 0x20, 0x54, 0x15, 0x25, 0x45, 0x06
SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE_RECV = 1, 8, 32


def _numbers() -> dict[str, int]:
    column = MACHINES.get(os.uname().machine, (0,))[0]
    words = CALLS.split()
    return {name: int(n) for name, n in zip(words[::3], words[column + 1 :: 3], strict=True) if n != "-"}


NUMBERS = _numbers()


def _step(code: int, value: int, skip_if: int = 0, skip_unless: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if, skip_unless, value & 0xFFFFFFFF)


def _when(test: int, values: list[int], then: bytes) -> bytes:
    return b"".join(_step(test, value, 0, len(then) // 8) + then for value in values)


def _argument(index: int) -> bytes:
    return _step(LOAD, 16 + 8 * index)


allow, ask = _step(RETURN, ALLOW), _step(RETURN, ASK)
denied, absent, unsupported = (_step(RETURN, REFUSE | number) for number in (errno.EACCES, errno.ENOSYS, errno.ENOTSUP))


def beside_namespaces() -> bytes:
    """Closes what no namespace covers: the kernel's key rings, and sockets to a virtual machine's host."""
    sockets = _argument(0) + _when(IF_EQUAL, [socket.AF_VSOCK], denied) + allow
    return _program({"add_key request_key keyctl io_uring_setup": absent, "socket": sockets}, X32_CALLS - 1)


def beside_landlock(abi: int, gpu: bool, network: bool, bridged: bool, listing: bool) -> bytes:
    # A datagram socket can send to any address without connecting, even as one of a pair.
    connected: list[int] = [socket.SOCK_STREAM, socket.SOCK_SEQPACKET]
    unix = _argument(1) + _step(AND, 0xF) + _when(IF_EQUAL, connected, allow) + denied
    families: list[int] = [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK] if network else []
    sockets = _argument(0) + _when(IF_EQUAL, [socket.AF_UNIX], unix) + _when(IF_EQUAL, families, allow)
    # Across a bridge, a Unix socket stands in for each TCP one, and takes its options without complaint.
    internet = _argument(0) + _when(IF_EQUAL, [socket.AF_INET], ask) if bridged else b""
    options = _argument(1) + _when(IF_EQUAL, [socket.IPPROTO_TCP], _step(RETURN, REFUSE)) if bridged else b""
    # Shared memory is opened to read and write, and CUDA opens a thread's name to write.
    brokered_opens = _when(IF_ANY_BIT, [os.O_RDWR | os.O_WRONLY * gpu | os.O_DIRECTORY * listing], ask) + allow
    scoped = abi >= ABI_SIGNALS
    verdicts = {
        "open": _argument(1) + brokered_opens,
        "openat": _argument(2) + brokered_opens,
        "link unlink": ask,
        "linkat unlinkat": _argument(0) + _when(IF_EQUAL, [AT_FDCWD], ask) + allow,
        "socket": internet + sockets + denied,
        "socketpair": sockets + denied,
        "setsockopt": options + allow,
        "connect": allow if abi >= ABI_UNIX and not bridged else ask,
        "ioctl": _argument(1) + _when(IF_EQUAL, INODE_IOCTLS + OWNER_IOCTLS, denied) + allow,
        "fcntl": allow if scoped else _argument(1) + _when(IF_EQUAL, OWNER_FCNTLS, denied) + allow,
        "pidfd_send_signal": allow if scoped else absent,
        "setpriority": ask,
        SIGNALS: allow if scoped else ask,
        TUNING: _argument(0) + _when(IF_EQUAL, [0], allow) + ask,
        METADATA: ask,
        ATTRIBUTES: unsupported,
        ABSENT: absent,
    }
    return _program(verdicts, LAST_KNOWN_CALL)


def _program(verdicts: dict[str, bytes], last_call: int) -> bytes:
    code = _step(LOAD, 4) + _step(IF_EQUAL, MACHINES[os.uname().machine][1], 1) + absent
    code += _step(LOAD, 0) + _when(IF_GREATER, [last_call], absent)
    for names, verdict in verdicts.items():
        code += _when(IF_EQUAL, [NUMBERS[name] for name in names.split() if name in NUMBERS], verdict)
    return code + allow


def install(code: bytes) -> int:
    """Filters this process and its descendants, and returns the descriptor on which their calls wait."""
    steps = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(steps))
    return syscall(NUMBERS["seccomp"], SET_MODE_FILTER, NEW_LISTENER | WAIT_KILLABLE_RECV, header)
