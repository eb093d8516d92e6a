"""The allow-lists: which of this machine's files, devices and variables a command gets."""

import os
import sys
from collections.abc import Iterator, Mapping
from glob import escape, glob
from os.path import expanduser, expandvars

from sapwood.execution.sandbox.paths import within
from sapwood.task.formats import RUNNERS

SYSTEM = """/usr /bin /sbin /lib /lib32 /lib64 /libx32 /sys /nix/store /var/cache/fontconfig
    /System/Library /System/Cryptexes /Library/Frameworks /Library/Developer /Library/Java /Library/Apple
    /Applications/Xcode.app /var/db/timezone /var/db/dyld /var/select"""
# /etc also holds password hashes, private keys and package indexes with their tokens. Under Landlock the rest is
# unreadable and not absent, which stops some programs: pip, for one, needs debian_version.
ETC = """alternatives ld.so.cache ld-musl-* passwd group nsswitch.conf hosts resolv.conf services protocols
    localtime timezone *-release debian_version mime.types fonts ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs
    pki/tls/cert.pem pki/ca-trust ca-certificates crypto-policies java* python3* R OpenCL
    host.conf gai.conf matplotlibrc perl openmpi maven/m2.conf maven/logging"""
# What a toolchain keeps beside its `bin`. Its settings and tokens lie elsewhere in the same folder.
PREFIX = """bin lib lib64 libexec include share pyvenv.cfg conda-meta ssl *-conda-* conf jre release
    nvvm targets pkg/tool pkg/include Cellar opt"""
# The same for pyenv, rbenv, asdf and mise, beside their `shims`.
VERSION_MANAGER = "bin libexec plugins versions version installs *env.d"
# Place in the home folder, and the variables that move it, each with the part that it leaves out.
CACHES = {
    ".cache/huggingface/hub": {"HF_HUB_CACHE": "", "HF_HOME": "hub", "XDG_CACHE_HOME": "huggingface/hub"},
    ".cache/torch": {"TORCH_HOME": "", "XDG_CACHE_HOME": "torch"},
    ".cargo/registry": {"CARGO_HOME": "registry"},
    ".cargo/git": {"CARGO_HOME": "git"},
    ".rustup": {"RUSTUP_HOME": ""},
    ".local/lib": {"PYTHONUSERBASE": "lib"},
    ".m2/repository": {},
    "go/pkg/mod": {"GOMODCACHE": ""},
    "nltk_data": {"NLTK_DATA": ""},
    "scikit_learn_data": {"SCIKIT_LEARN_DATA": ""},
}
# Tokens that can lie in a readable folder: a prefix under /usr, or a home folder that the task lets in.
TOKENS = """/usr/etc/npmrc /usr/local/etc/npmrc /usr/local/cargo/credentials* ~/.cargo/credentials*
    ~/.cache/huggingface/token ~/.cache/huggingface/stored_tokens
    ~/.claude/.credentials.json ~/.claude/settings.json ~/.claude.json ~/.codex/auth.json ~/.ray/auth_token
    $CARGO_HOME/credentials* $HF_HOME/token $HF_HOME/stored_tokens $XDG_CACHE_HOME/huggingface/token
    $CLAUDE_CONFIG_DIR/.credentials.json $CODEX_HOME/auth.json"""
# These open only to a task that names them, and not to one that lets the whole home folder in.
KEYS = """~/.ssh ~/.gnupg ~/.netrc ~/.git-credentials ~/.config/gh ~/.pypirc ~/.npmrc ~/.docker ~/.kube
    ~/.aws ~/.azure ~/.config/gcloud ~/.kaggle"""
GPUS = "/dev/nvidia* /dev/kfd /dev/dri /dev/dxg"
VARIABLES = """PATH LANG LANGUAGE LC_ALL LC_CTYPE LC_NUMERIC LC_COLLATE TZ USER LOGNAME
    VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION PYTHONPATH PYTHONHASHSEED RUSTUP_TOOLCHAIN JAVA_HOME
    CC CXX LD_LIBRARY_PATH SSL_CERT_FILE REQUESTS_CA_BUNDLE
    CUDA_HOME CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES
    OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS NUMEXPR_NUM_THREADS NUMBA_NUM_THREADS
    RAYON_NUM_THREADS VECLIB_MAXIMUM_THREADS"""
# The variables that name a toolchain's prefix, and those that name files which a command needs.
PREFIX_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "CUDA_HOME")
FILE_VARIABLES = ("LD_LIBRARY_PATH", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
# Every variable that bears on what is readable.
LOCATING_VARIABLES = ("PATH", *PREFIX_VARIABLES, *FILE_VARIABLES)
SYSTEM_PROGRAM_FOLDERS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")


def matching(patterns: str, folder: str = "/") -> list[str]:
    """The paths that match any of the glob patterns, which are separated by white space and may use ~ and $NAME."""
    matches = []
    for pattern in patterns.split():
        expanded = expanduser(expandvars(pattern))
        matches += sorted(glob(os.path.join(escape(folder), expanded)))
    return matches


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """A command's variables: the allowed ones of our own, and `extra`. Its PATH also leads to our Python."""
    env = {name: os.environ[name] for name in VARIABLES.split() if name in os.environ}
    env.update(extra)
    env["SAPWOOD_FORMATS"] = RUNNERS
    folders = env.get("PATH", os.defpath).split(os.pathsep)
    folders.append(os.path.dirname(sys.executable))
    distinct_folders = dict.fromkeys(folder for folder in folders if folder)
    env["PATH"] = os.pathsep.join(distinct_folders)
    return env


def caches() -> dict[str, str]:
    """Model and package caches: the usual place in a home folder, and where this user keeps each."""
    found = {}
    for place in CACHES:
        path = os.path.abspath(_cache_location(place))
        if os.path.isdir(path):
            found[place] = path
    return found


def _cache_location(place: str) -> str:
    for variable, rest in CACHES[place].items():
        if variable in os.environ:
            return os.path.join(os.environ[variable], rest)
    return expanduser(f"~/{place}")


def toolchain(folder: str, seen: set[str]) -> Iterator[str]:
    """A folder of programs, and what those programs need. `seen` holds the folders already visited."""
    if folder in seen or not os.path.isabs(folder) or not os.access(folder, os.R_OK | os.X_OK):
        return
    seen.add(folder)
    if not os.path.isdir(folder) or os.path.realpath(folder) in SYSTEM_PROGRAM_FOLDERS:
        return
    yield folder
    yield from _beside_programs(folder, seen)
    yield from _linked_programs(folder, seen)


def _beside_programs(folder: str, seen: set[str]) -> Iterator[str]:
    """What a toolchain or a version manager keeps beside its folder of programs."""
    prefix, name = os.path.split(folder)
    if name == "shims":
        yield from matching(VERSION_MANAGER, prefix)
        return
    if name != "bin" or prefix in (expanduser("~"), expanduser("~/.local")):
        return
    yield from matching(PREFIX, prefix)
    if os.path.isdir(f"{prefix}/pkg/tool"):  # Go compiles its library from source.
        yield from matching("src VERSION go.env", prefix)
    yield from toolchain(base_interpreter_folder(prefix), seen)


def _linked_programs(folder: str, seen: set[str]) -> Iterator[str]:
    """The links to programs in `folder`, and the toolchains that they lead into."""
    for entry in os.scandir(folder):
        if not entry.is_symlink() or not os.path.isfile(entry):
            continue
        yield entry.path
        real_folder = os.path.dirname(os.path.realpath(entry))
        if os.path.basename(real_folder) == "bin" and not within(real_folder, ["/usr"]):
            yield from toolchain(real_folder, seen)


def base_interpreter_folder(venv: str) -> str:
    """The folder of the Python that a virtual environment was made from, or ""."""
    for config in matching("pyvenv.cfg", venv):
        with open(config, errors="surrogateescape") as lines:
            for line in lines:
                key, _, value = line.partition("=")
                if key.strip() == "home":
                    return value.strip()
    return ""


def readable(env: Mapping[str, str], environments: list[str]) -> list[str]:
    """The system, and the toolchains that `env` names or that the given virtual environments rest on."""
    prefixes = [sys.prefix, sys.base_prefix, *environments]
    prefixes += [env.get(name, "") for name in PREFIX_VARIABLES]
    program_folders = env["PATH"].split(os.pathsep)
    program_folders += [f"{prefix}/bin" for prefix in prefixes if prefix]

    paths: list[str] = []
    seen: set[str] = set()
    for folder in program_folders:
        paths += toolchain(os.path.normpath(folder), seen)
    for name in FILE_VARIABLES:
        paths += filter(os.path.isabs, env.get(name, "").split(os.pathsep))

    # No toolchain may open the whole home folder.
    home = os.path.realpath(expanduser("~"))
    tools = [path for path in paths if not within(home, [os.path.realpath(path)])]
    return [*matching(SYSTEM), *matching(ETC, "/etc"), *tools, RUNNERS]
