"""Deletes what a command has left."""

import os
import stat


def remove(path: str) -> None:
    """Deletes a file, link or tree if it exists, however deep it is and whatever its permissions."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
        return
    os.chmod(path, 0o700)
    folders = [path]
    while len(folders) > 1 or os.listdir(path):
        folder = folders[-1]
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry)
                continue
            os.chmod(entry, 0o700)
            folders.append(entry.path)
            if len(entry.path) > len(path) + 512:  # Lift it, before its path grows too long to use.
                folders[-1] = os.path.join(path, os.urandom(8).hex())
                os.rename(entry, folders[-1])
        if folders[-1] == folder != path:
            os.rmdir(folders.pop())
    os.rmdir(path)
