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
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.execution.workspace.untracked import Survey, is_environment
from sapwood.execution.workspace.workspace import Workspace
from sapwood.text import clip, list_some

MIN_SECONDS = 3600
LOG_CHARACTERS = 1_000_000
READ_ONLY = re.compile("Permission denied|Read-only file", re.IGNORECASE)
# An installer needs these to find its packages. Only the baseline's own code runs here.
NETWORK_SETTINGS = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY"),
)


async def set_up(settings: WorkspaceSettings, command: str, scratch: Path) -> WorkspaceSettings:
    """The workspace stays where it is, since installed programs name their own paths."""
    workspace, outcome = await _run(settings, command, scratch / "setup", [])
    # Without an overlay, an existing environment is read-only. It may be large, so it is copied only if need be.
    environments = [path for path in settings.layout.borrowed if is_environment(settings.repository.root / path)]
    if outcome.code and environments and READ_ONLY.search(log_of(outcome, LOG_CHARACTERS, settings.secrets)):
        workspace, outcome = await _run(settings, command, scratch / "setup-on-copies", environments)
    if outcome.code or outcome.stopped:
        raise UsageError(
            f"The setup command {outcome.stopped or f'exited with code {outcome.code}'}. Its output:\n"
            + clip(log_of(outcome, LOG_CHARACTERS, settings.secrets), 2000)
        )
    _check(workspace)
    # What it made may hold the held-out data.
    made = Survey(workspace.root, settings.rules)
    for path in set(workspace.changes().new) - settings.layout.files:
        made.borrow(path)
    layout = replace(
        settings.layout,
        borrowed=(*workspace.settings.layout.borrowed, *made.borrowed, *made.to_commit),
        hidden_borrowed=tuple({*settings.layout.hidden_borrowed, *made.hidden}),
    )
    return replace(
        settings,
        layout=layout,
        permissions=replace(settings.permissions, layer=workspace.root, remade=tuple(made.borrowed)),
    )


async def _run(settings: WorkspaceSettings, command: str, home: Path, copied: list[str]) -> tuple[Workspace, Outcome]:
    # A folder that it makes takes the place of the checkout's, so one that holds hidden files must be there already.
    hidden = (*settings.layout.hidden_borrowed, *filter(settings.rules.hidden, settings.layout.files))
    layout = replace(
        settings.layout,
        borrowed=tuple(path for path in settings.layout.borrowed if path not in copied),
        empty_folders=(*settings.layout.empty_folders, *map(os.path.dirname, hidden)),
    )
    workspace = Workspace(replace(settings, layout=layout), home, held_out=False)
    await in_thread(lambda: workspace.reset(settings.baseline))
    for path in copied:
        await in_thread(partial(_copy_environment, workspace, path))
    return workspace, await workspace.run(
        command,
        timeout=max(MIN_SECONDS, settings.rules.task.evaluate.timeout),
        network=True,
        read=[Path(part) for path in copied for part in toolchain(str(workspace.root / path / "bin"), set())],
        env={"UV_NO_SYNC": "0"} | {name: os.environ[name] for name in NETWORK_SETTINGS if name in os.environ},
    )


def _copy_environment(workspace: Workspace, path: str) -> None:
    """Its scripts, such as pip and activate, name its own path."""
    settings, original, copy = workspace.settings, workspace.settings.repository.root / path, workspace.root / path
    shutil.copytree(original, copy, symlinks=True)
    seen_at = settings.sandbox.inside(replace(settings.permissions, workspace=workspace.root), copy)
    for script in copy.glob("bin/*"):
        if workspace.is_plain_file(f"{path}/bin/{script.name}") and b"\0" not in (text := script.read_bytes()):
            script.chmod(script.stat().st_mode | stat.S_IWUSR)
            script.write_bytes(text.replace(bytes(original), bytes(seen_at)))


def _check(workspace: Workspace) -> None:
    if changed := workspace.modified(workspace.touched_files()):
        raise UsageError(
            f"The setup command changed {list_some(changed)}, which git tracks, so no commit would be what is scored. "
            "Run it once yourself and keep those changes, or make it leave them alone."
        )
    for record in workspace.root.glob("*/lib/*/site-packages/*.dist-info/direct_url.json"):
        if workspace.is_plain_file(str(record.relative_to(workspace.root))) and _is_a_copy(record, workspace):
            raise UsageError(
                f"The setup command installed a copy of your code ({record.parent.name}), so every attempt would "
                "score the baseline. Install it as editable: `pip install -e .`"
            )
    if leaked := [path for path in workspace.written_in_borrowed() if path in workspace.settings.rules.hide]:
        raise UsageError(
            f"The setup command wrote {list_some(leaked, 3)}, which is hidden, into a folder that agents can read. "
            "Run it once yourself, so that Sapwood finds the hidden files in your checkout and keeps them apart."
        )


def _is_a_copy(record: Path, workspace: Workspace) -> bool:
    """An installer records the folder that a package came from, and whether it is editable."""
    origin = json.loads(record.read_bytes())
    source = Path(unquote(origin.get("url", "").removeprefix("file://")))
    is_ours = source.is_relative_to(workspace.settings.repository.root) or source.is_relative_to(workspace.root)
    return is_ours and "dir_info" in origin and not origin["dir_info"].get("editable")
