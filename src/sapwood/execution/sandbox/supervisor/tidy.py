"""Deletes what a command has left."""

import os
import stat

# A folder this many characters below the top is moved up, before its path grows too long to use.
MAX_RELATIVE_PATH = 512


def remove(path: str) -> None:
    """Deletes a file, link or folder if it exists, however deep it is and whatever its permissions."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
        return
    os.chmod(path, 0o700)
    stack = [path]
    while len(stack) > 1 or os.listdir(path):
        folder = stack[-1]
        subfolders = _remove_files(folder, top=path)
        if subfolders:
            stack += subfolders
        elif folder != path:
            os.rmdir(stack.pop())
    os.rmdir(path)


def _remove_files(folder: str, top: str) -> list[str]:
    """Deletes all but the folders in `folder`. Returns those, made writable and at paths that are short enough."""
    subfolders = []
    for entry in list(os.scandir(folder)):
        if not entry.is_dir(follow_symlinks=False):
            os.unlink(entry)
            continue
        os.chmod(entry, 0o700)
        subfolder = entry.path
        if len(subfolder) > len(top) + MAX_RELATIVE_PATH:
            subfolder = os.path.join(top, os.urandom(8).hex())
            os.rename(entry, subfolder)
        subfolders.append(subfolder)
    return subfolders
