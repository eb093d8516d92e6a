"""Which files a Harbor task's reference solution writes."""

import posixpath
import re

from sapwood.task.formats.common import text_of
from sapwood.task.formats.harbor_image import Image, expanded, written_by

HERE_DOCUMENT = re.compile(r"""(?ms)<<-?\s*['"]?(\w+)['"]?([^\n]*)\n.*?^\s*\1$""")
IN_PLACE = re.compile(r"""(?m)\b(?:sed|perl) +-\w*i.*[ \t]["']?([\w./-]+)["']?\s*$""")
PATCHED = re.compile(r"(?m)^\+\+\+ (?:b/)?(\S+)")
COPIED = re.compile(r"(?m)\b(?:cp|mv) +(?:-\w+ +)*([^\n;&|]+) +([^\s;&|]+)")


def written_by_solution(image: Image) -> set[str]:
    script = text_of(image.folder / "solution/solve.sh")
    patches = [text_of(path) for path in (image.folder / "solution").glob("*") if path.suffix in (".patch", ".diff")]
    words = PATCHED.findall("\n".join([script, *patches]))
    script = re.sub(r"(?m)^\s*#.*$", "", HERE_DOCUMENT.sub(r"\2", script)).replace("\\\n", " ")
    script = expanded(script)
    words += written_by(script) + IN_PLACE.findall(script)
    for sources, target in COPIED.findall(script.replace('"', "")):
        if target.endswith(("/", ".")) or target == image.workdir:
            words += [posixpath.join(target, posixpath.basename(source)) for source in sources.split()]
    names = filter(None, map(image.find, words))
    return {path for name in names if name.exact for path in name.files}
