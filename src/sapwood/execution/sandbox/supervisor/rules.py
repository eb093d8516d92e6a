"""Landlock rules and capabilities, through bare system calls. See landlock(7)."""

import ctypes
import os
import struct

from .process_tree import libc

# Landlock's system calls, and their flags.
CREATE_RULESET = 444
ADD_RULE = 445
RESTRICT_SELF = 446
CREATE_RULESET_VERSION = 1
RULE_PATH_BENEATH = 1

PR_SET_NO_NEW_PRIVS = 38
CAPABILITY_VERSION_3 = 0x20080522
CAPABILITY_SETS_BYTES = 24

# Access rights.
EXECUTE = 1 << 0
WRITE_FILE = 1 << 1
READ_FILE = 1 << 2
READ_DIR = 1 << 3
MAKE_CHAR = 1 << 6
MAKE_BLOCK = 1 << 11
TRUNCATE = 1 << 14
RESOLVE_UNIX = 1 << 16
ALL_OF_ABI_3 = (1 << 15) - 1
FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE

# The sets of rights that a back end grants.
READ = EXECUTE | READ_FILE | READ_DIR
WRITE = ALL_OF_ABI_3 & ~(MAKE_CHAR | MAKE_BLOCK)
DEVICE = READ_FILE | READ_DIR | WRITE_FILE | TRUNCATE

SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3

ABI_NEEDED = 3  # the first version that covers truncation
ABI_SIGNALS = 6  # the first that covers signals
ABI_UNIX = 9  # the first that covers Unix sockets with a path

Argument = int | bytes | ctypes.Array[ctypes.c_char] | None


def checked(result: int) -> int:
    """The result of a C function, or its `errno` as an exception."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(*arguments: Argument) -> int:
    return checked(libc.syscall(*map(_full_width, arguments)))


def _full_width(argument: Argument) -> object:
    """ctypes would pass an int as a C int, and `syscall` reads longs."""
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return argument


def kernel_abi() -> int:
    """The kernel's version of Landlock, or 0 if it has none."""
    try:
        return syscall(CREATE_RULESET, None, 0, CREATE_RULESET_VERSION)
    except OSError:
        return 0


def drop_privileges() -> None:
    """Gives up every capability for good, so that root is held like any other user."""
    checked(libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION_3, 0))
    no_capabilities = bytes(CAPABILITY_SETS_BYTES)
    checked(libc.capset(header, no_capabilities))


def restrict(abi: int, grants: list[tuple[int, list[str]]]) -> None:
    """Leaves this process and its descendants only the given rights, each on the given paths and below them."""
    ruleset = _create_ruleset(abi)
    for access, paths in grants:
        for path in paths:
            _add_rule(ruleset, access, path)
    syscall(RESTRICT_SELF, ruleset, 0)


def _create_ruleset(abi: int) -> int:
    handled_file_access = ALL_OF_ABI_3
    if abi >= ABI_UNIX:
        handled_file_access |= RESOLVE_UNIX
    handled_network_access = 0
    scoped = 0
    if abi >= ABI_SIGNALS:
        scoped = SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS
    attributes = struct.pack("QQQ", handled_file_access, handled_network_access, scoped)
    return syscall(CREATE_RULESET, attributes, len(attributes), 0)


def _add_rule(ruleset: int, access: int, path: str) -> None:
    try:
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, PermissionError):
        return
    if not os.path.isdir(target):
        access &= FOR_FILES
    syscall(ADD_RULE, ruleset, RULE_PATH_BENEATH, struct.pack("=Qi", access, target), 0)
    os.close(target)
