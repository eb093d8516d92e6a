"""What the harness and a monitor send each other. These are plain dicts, so that `marshal` can carry them."""

from typing import TypedDict

# The descriptors that a command may be given beyond the standard three.
FILTER_DESCRIPTOR = 3
BRIDGE_DESCRIPTOR = 4
CANNOT_START = 126  # the exit code that a shell gives for this


class LandlockTerms(TypedDict):
    abi: int
    grants: list[tuple[int, list[str]]]  # access rights, and the paths that get them
    seccomp_filter: bytes
    # The rest is for the broker.
    writable: list[str]
    listable: set[str]  # folders that may be listed, though no Landlock rule says so
    shared_memory: str  # the folder that takes the place of /dev/shm
    network: bool
    port: int


class Order(TypedDict):
    """One command to run."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    stdin: bytes
    private: str  # a folder to make for this command alone, and to delete after it
    folders: list[str]  # to make in `private`
    home_links: dict[str, str]  # place in the private home folder: the target of a link to make there
    timeout: float
    memory_limit: int  # bytes
    output_limit: int  # bytes
    pause_socket: str  # where to listen for callers who want the command paused, or ""
    bubblewrap_filter: bytes  # a seccomp filter to offer on FILTER_DESCRIPTOR, or b""
    bridge_port: int  # the port to carry connections to from a network namespace, or 0
    landlock: LandlockTerms | None


class OutcomeFields(TypedDict):
    """What came of an order. The harness makes an `Outcome` of it."""

    code: int
    out: bytes
    err: bytes
    seconds: float
    stopped: str | None
    cpu_seconds: float
    timed_out: bool
    paused_seconds: float
    out_of_memory: bool
