"""Landlock rules and capabilities, through bare system calls. See landlock(7)."""

import ctypes
import os
import struct

from .process_tree import libc

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
PR_SET_NO_NEW_PRIVS = 38
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, MAKE_CHAR, MAKE_BLOCK = (1 << bit for bit in (0, 1, 2, 3, 6, 11))
TRUNCATE, RESOLVE_UNIX = 1 << 14, 1 << 16
ALL_OF_ABI_3 = (1 << 15) - 1
FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
READ = EXECUTE | READ_FILE | READ_DIR
WRITE = ALL_OF_ABI_3 & ~(MAKE_CHAR | MAKE_BLOCK)
DEVICE = READ_FILE | READ_DIR | WRITE_FILE | TRUNCATE
SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3
# The first versions that cover truncation, signals, and Unix sockets with a path.
ABI_NEEDED, ABI_SIGNALS, ABI_UNIX = 3, 6, 9


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(*arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    return checked(libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))


def kernel_abi() -> int:
    try:
        return syscall(CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def drop_privileges() -> None:
    """Gives up every capability for good, so that root is held like any other user."""
    checked(libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    version_3 = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    checked(libc.capset(version_3, bytes(24)))


def restrict(abi: int, grants: list[tuple[int, list[str]]]) -> None:
    handled = ALL_OF_ABI_3 | (RESOLVE_UNIX if abi >= ABI_UNIX else 0)
    scoped = SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if abi >= ABI_SIGNALS else 0
    ruleset = syscall(CREATE_RULESET, struct.pack("QQQ", handled, 0, scoped), 24, 0)
    for access, paths in grants:
        for path in paths:
            try:
                target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            except (FileNotFoundError, PermissionError):
                continue
            allowed = access if os.path.isdir(target) else access & FOR_FILES
            syscall(ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, target), 0)
            os.close(target)
    syscall(RESTRICT_SELF, ruleset, 0)
