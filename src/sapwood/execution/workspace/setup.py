"""Run the task's `setup` command once, with the network, and lend what it makes to every workspace."""

import json
import os
import re
import shutil
import stat
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from sapwood.errors import UsageError
from sapwood.execution.output import log_of
from sapwood.execution.sandbox import Outcome
from sapwood.execution.sandbox.host import toolchain
from sapwood.execution.threads import off_loop
from sapwood.execution.workspace.settings import Site
from sapwood.execution.workspace.untracked import Survey, is_environment
from sapwood.execution.workspace.workspace import Workspace
from sapwood.text import clip, some

MIN_SECONDS = 3600
LOG_CHARACTERS = 1_000_000
READ_ONLY = re.compile("Permission denied|Read-only file", re.IGNORECASE)
# An installer needs these to find its packages. Only the baseline's own code runs here.
NETWORK_SETTINGS = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY"),
)


async def set_up(site: Site, command: str, scratch: Path) -> Site:
    """The workspace stays where it is, since installed programs name their own paths."""
    workspace, outcome = await _run(site, command, scratch / "setup", [])
    # Without an overlay, an existing environment is read-only. It may be large, so it is copied only if need be.
    environments = [path for path in site.layout.borrowed if is_environment(site.repository.root / path)]
    if outcome.code and environments and READ_ONLY.search(log_of(outcome, LOG_CHARACTERS, site.secrets)):
        workspace, outcome = await _run(site, command, scratch / "setup-on-copies", environments)
    if outcome.code or outcome.stopped:
        raise UsageError(
            f"The setup command {outcome.stopped or f'exited with code {outcome.code}'}. Its output:\n"
            + clip(log_of(outcome, LOG_CHARACTERS, site.secrets), 2000)
        )
    _check(workspace)
    # What it made may hold the held-out data.
    made = Survey(workspace.root, site.rules)
    for path in set(workspace.changes().new) - site.layout.files:
        made.borrow(path)
    layout = replace(
        site.layout,
        borrowed=(*workspace.site.layout.borrowed, *made.borrowed, *made.to_commit),
        hidden_borrowed=tuple({*site.layout.hidden_borrowed, *made.hidden}),
    )
    return replace(site, layout=layout, jail=replace(site.jail, layer=workspace.root, remade=tuple(made.borrowed)))


async def _run(site: Site, command: str, home: Path, copied: list[str]) -> tuple[Workspace, Outcome]:
    # A folder that it makes takes the place of the checkout's, so one that holds hidden files must be there already.
    hidden = (*site.layout.hidden_borrowed, *filter(site.rules.hidden, site.layout.files))
    layout = replace(
        site.layout,
        borrowed=tuple(path for path in site.layout.borrowed if path not in copied),
        empty_folders=(*site.layout.empty_folders, *map(os.path.dirname, hidden)),
    )
    workspace = Workspace(replace(site, layout=layout), home, held_out=False)
    await off_loop(lambda: workspace.reset(site.baseline))
    for path in copied:
        await off_loop(partial(_copy_environment, workspace, path))
    return workspace, await workspace.run(
        command,
        timeout=max(MIN_SECONDS, site.rules.task.evaluate.timeout),
        network=True,
        read=[Path(part) for path in copied for part in toolchain(str(workspace.root / path / "bin"), set())],
        env={"UV_NO_SYNC": "0"} | {name: os.environ[name] for name in NETWORK_SETTINGS if name in os.environ},
    )


def _copy_environment(workspace: Workspace, path: str) -> None:
    """Its scripts, such as pip and activate, name its own path."""
    site, original, copy = workspace.site, workspace.site.repository.root / path, workspace.root / path
    shutil.copytree(original, copy, symlinks=True)
    seen_at = site.sandbox.inside(replace(site.jail, workspace=workspace.root), copy)
    for script in copy.glob("bin/*"):
        if workspace.is_plain_file(f"{path}/bin/{script.name}") and b"\0" not in (text := script.read_bytes()):
            script.chmod(script.stat().st_mode | stat.S_IWUSR)
            script.write_bytes(text.replace(bytes(original), bytes(seen_at)))


def _check(workspace: Workspace) -> None:
    if changed := workspace.modified(workspace.touched_files()):
        raise UsageError(
            f"The setup command changed {some(changed)}, which git tracks, so no commit would be what is scored. "
            "Run it once yourself and keep those changes, or make it leave them alone."
        )
    for record in workspace.root.glob("*/lib/*/site-packages/*.dist-info/direct_url.json"):
        if workspace.is_plain_file(str(record.relative_to(workspace.root))) and _is_a_copy(record, workspace):
            raise UsageError(
                f"The setup command installed a copy of your code ({record.parent.name}), so every attempt would "
                "score the baseline. Install it as editable: `pip install -e .`"
            )
    if leaked := [path for path in workspace.written_in_borrowed() if path in workspace.site.rules.hide]:
        raise UsageError(
            f"The setup command wrote {some(leaked, 3)}, which is hidden, into a folder that agents can read. "
            "Run it once yourself, so that Sapwood finds the hidden files in your checkout and keeps them apart."
        )


def _is_a_copy(record: Path, workspace: Workspace) -> bool:
    """An installer records the folder that a package came from, and whether it is editable."""
    origin = json.loads(record.read_bytes())
    source = Path(unquote(origin.get("url", "").removeprefix("file://")))
    is_ours = source.is_relative_to(workspace.site.repository.root) or source.is_relative_to(workspace.root)
    return is_ours and "dir_info" in origin and not origin["dir_info"].get("editable")
