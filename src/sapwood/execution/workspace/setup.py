"""Run the task's `setup` command once, with the network, and lend what it makes to every workspace."""

import json
import logging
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
from sapwood.failure import withheld
from sapwood.text import clip, list_some

logger = logging.getLogger(__name__)

MIN_TIMEOUT_SECONDS = 3600
# How much of the command's output is searched, and how much is shown if it fails.
LOG_CHARACTERS = 1_000_000
SHOWN_CHARACTERS = 2000
READ_ONLY = re.compile("Permission denied|Read-only file", re.IGNORECASE)
# An installer needs these to find its packages. Only the baseline's own code runs here.
NETWORK_SETTINGS = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY"),
)
# Where an installer records the folder that a package came from, and whether it is editable.
ORIGIN_RECORDS = "*/lib/*/site-packages/*.dist-info/direct_url.json"


async def set_up(settings: WorkspaceSettings, command: str, scratch: Path) -> WorkspaceSettings:
    """The workspace stays where it is, since installed programs name their own paths."""
    workspace = await _make_workspace(settings, scratch / "setup", copied_environments=[])
    outcome = await _run(workspace, command, copied_environments=[])
    # Without an overlay, an existing environment is read-only. It may be large, so it is copied only if need be.
    environments = [path for path in settings.layout.borrowed if is_environment(settings.repository.root / path)]
    if environments and _failed_to_write(outcome, settings):
        logger.debug("The setup command could not write, so it runs again on copies of %s", environments)
        workspace = await _make_workspace(settings, scratch / "setup-on-copies", environments)
        outcome = await _run(workspace, command, environments)
    if outcome.code or outcome.stopped:
        ending = outcome.stopped or f"exited with code {outcome.code}"
        log = log_of(outcome, LOG_CHARACTERS, settings.secrets)
        raise UsageError(
            f"The setup command {ending}. Its output:\n{clip(log, SHOWN_CHARACTERS)}", screened=withheld("setup")
        )
    logger.debug("The setup command took %.1f s", outcome.seconds)
    _check_no_tracked_file_changed(workspace)
    _check_no_copy_installed(workspace)
    _check_nothing_hidden_leaked(workspace)
    return _lending_what_was_made(settings, workspace)


async def _make_workspace(settings: WorkspaceSettings, home: Path, copied_environments: list[str]) -> Workspace:
    layout = settings.layout
    # A folder that it makes takes the place of the checkout's, so one that holds hidden files must be there already.
    hidden_tracked = [path for path in layout.files if settings.rules.hidden(path)]
    folders_of_hidden = [os.path.dirname(path) for path in (*layout.hidden_borrowed, *hidden_tracked)]
    layout = replace(
        layout,
        borrowed=tuple(path for path in layout.borrowed if path not in copied_environments),
        empty_folders=(*layout.empty_folders, *folders_of_hidden),
    )
    workspace = Workspace(replace(settings, layout=layout), home, held_out=False)
    await in_thread(partial(workspace.reset, settings.baseline))
    for path in copied_environments:
        await in_thread(partial(_copy_environment, workspace, path))
    return workspace


def _copy_environment(workspace: Workspace, path: str) -> None:
    """Its scripts, such as pip and activate, name its own path, so they are rewritten."""
    settings = workspace.settings
    original = settings.repository.root / path
    copy = workspace.root / path
    shutil.copytree(original, copy, symlinks=True)
    seen_at = settings.sandbox.inside(replace(settings.permissions, workspace=workspace.root), copy)
    for script in copy.glob("bin/*"):
        if not workspace.is_plain_file(f"{path}/bin/{script.name}"):
            continue
        content = script.read_bytes()
        is_text = b"\0" not in content
        if is_text:
            script.chmod(script.stat().st_mode | stat.S_IWUSR)
            script.write_bytes(content.replace(bytes(original), bytes(seen_at)))


async def _run(workspace: Workspace, command: str, copied_environments: list[str]) -> Outcome:
    toolchains: list[Path] = []
    for path in copied_environments:
        bin_folder = workspace.root / path / "bin"
        toolchains.extend(Path(part) for part in toolchain(str(bin_folder), set()))
    env = {"UV_NO_SYNC": "0"}
    env |= {name: os.environ[name] for name in NETWORK_SETTINGS if name in os.environ}
    timeout = max(MIN_TIMEOUT_SECONDS, workspace.settings.rules.task.evaluate.timeout)
    return await workspace.run(command, timeout=timeout, network=True, read=toolchains, env=env)


def _failed_to_write(outcome: Outcome, settings: WorkspaceSettings) -> bool:
    if not outcome.code:
        return False
    return READ_ONLY.search(log_of(outcome, LOG_CHARACTERS, settings.secrets)) is not None


def _check_no_tracked_file_changed(workspace: Workspace) -> None:
    if changed := workspace.modified(workspace.touched_files()):
        raise UsageError(
            f"The setup command changed {list_some(changed)}, which git tracks, so no commit would be what is scored. "
            "Run it once yourself and keep those changes, or make it leave them alone.",
            screened=withheld("setup"),
        )


def _check_no_copy_installed(workspace: Workspace) -> None:
    for record in workspace.root.glob(ORIGIN_RECORDS):
        path = str(record.relative_to(workspace.root))
        if workspace.is_plain_file(path) and _is_copy_of_users_code(record, workspace):
            raise UsageError(
                f"The setup command installed a copy of your code ({record.parent.name}), so every attempt would "
                "score the baseline. Install it as editable: `pip install -e .`",
                screened=withheld("setup"),
            )


def _is_copy_of_users_code(record: Path, workspace: Workspace) -> bool:
    origin = json.loads(record.read_bytes())
    source = Path(unquote(origin.get("url", "").removeprefix("file://")))
    is_users_code = source.is_relative_to(workspace.settings.repository.root) or source.is_relative_to(workspace.root)
    if not is_users_code or "dir_info" not in origin:
        return False
    return not origin["dir_info"].get("editable")


def _check_nothing_hidden_leaked(workspace: Workspace) -> None:
    leaked = [path for path in workspace.written_in_borrowed() if path in workspace.settings.rules.hide]
    if leaked:
        raise UsageError(
            f"The setup command wrote {list_some(leaked, 3)}, which is hidden, into a folder that agents can read. "
            "Run it once yourself, so that Sapwood finds the hidden files in your checkout and keeps them apart.",
            screened=withheld("setup"),
        )


def _lending_what_was_made(settings: WorkspaceSettings, workspace: Workspace) -> WorkspaceSettings:
    # It is sorted as the checkout was, since it may hold the held-out data.
    made = Survey(workspace.root, settings.rules)
    for path in set(workspace.changes().new) - settings.layout.files:
        made.borrow(path)
    layout = replace(
        settings.layout,
        borrowed=(*workspace.settings.layout.borrowed, *made.borrowed, *made.to_commit),
        hidden_borrowed=tuple({*settings.layout.hidden_borrowed, *made.hidden}),
    )
    permissions = replace(settings.permissions, layer=workspace.root, remade=tuple(made.borrowed))
    return replace(settings, layout=layout, permissions=permissions)
