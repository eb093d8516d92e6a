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


def matching(patterns: str, folder: str = "/") -> list[str]:
    paths = (os.path.join(escape(folder), expanduser(expandvars(pattern))) for pattern in patterns.split())
    return [match for path in paths for match in sorted(glob(path))]


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    env = {name: os.environ[name] for name in VARIABLES.split() if name in os.environ} | dict(extra)
    folders = [*env.get("PATH", os.defpath).split(os.pathsep), os.path.dirname(sys.executable)]
    return env | {"SAPWOOD_FORMATS": RUNNERS, "PATH": os.pathsep.join(dict.fromkeys(filter(None, folders)))}


def caches() -> dict[str, str]:
    """Model and package caches: the usual place in a home folder, and where this user keeps each."""
    found = {}
    for place, movers in CACHES.items():
        moved = [os.path.join(os.environ[name], rest) for name, rest in movers.items() if name in os.environ]
        path = os.path.abspath(moved[0] if moved else expanduser(f"~/{place}"))
        if os.path.isdir(path):
            found[place] = path
    return found


def toolchain(folder: str, seen: set[str]) -> Iterator[str]:
    """A folder of programs, and what those programs need. `seen` holds the folders already visited."""
    if folder in seen or not os.path.isabs(folder) or not os.access(folder, os.R_OK | os.X_OK):
        return
    seen.add(folder)
    if not os.path.isdir(folder) or os.path.realpath(folder) in ("/usr/bin", "/usr/sbin", "/bin", "/sbin"):
        return
    yield folder
    prefix, name = os.path.split(folder)
    if name == "shims":
        yield from matching(VERSION_MANAGER, prefix)
    elif name == "bin" and prefix not in map(expanduser, ("~", "~/.local")):
        yield from matching(PREFIX, prefix)
        if os.path.isdir(f"{prefix}/pkg/tool"):  # Go compiles its library from source.
            yield from matching("src VERSION go.env", prefix)
        yield from toolchain(base_interpreter_folder(prefix), seen)
    for entry in os.scandir(folder):
        if entry.is_symlink() and os.path.isfile(entry):
            yield entry.path
            owner = os.path.dirname(os.path.realpath(entry))
            if os.path.basename(owner) == "bin" and not within(owner, ["/usr"]):
                yield from toolchain(owner, seen)


def base_interpreter_folder(venv: str) -> str:
    for config in matching("pyvenv.cfg", venv):
        with open(config, errors="surrogateescape") as lines:
            for key, _, value in (line.partition("=") for line in lines):
                if key.strip() == "home":
                    return value.strip()
    return ""


def readable(env: Mapping[str, str], environments: list[str]) -> list[str]:
    """The system, and the toolchains that `env` names or that the given virtual environments rest on."""
    prefixes = [sys.prefix, sys.base_prefix, *environments]
    prefixes += [env.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "CUDA_HOME")]
    folders = env["PATH"].split(os.pathsep) + [f"{prefix}/bin" for prefix in prefixes if prefix]
    seen: set[str] = set()
    paths = [path for folder in folders for path in toolchain(os.path.normpath(folder), seen)]
    for name in ("LD_LIBRARY_PATH", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        paths += filter(os.path.isabs, env.get(name, "").split(os.pathsep))
    home = os.path.realpath(expanduser("~"))
    tools = [path for path in paths if not within(home, [os.path.realpath(path)])]
    return matching(SYSTEM) + matching(ETC, "/etc") + tools + [RUNNERS]
