"""A local folder as a source: BM25 over its passages, in an SQLite index that is kept and brought up to date."""

import asyncio
import hashlib
import os
import re
import sqlite3
from collections.abc import Callable
from pathlib import Path

from sapwood.agents.research.cache import alone_with
from sapwood.agents.research.documents import MAX_BYTES, text_of
from sapwood.agents.research.listing import Allowed, Skip, readable_files
from sapwood.agents.research.passages import Passage, SourceError, split, terms

SCHEMA = """
pragma journal_mode = wal;
pragma synchronous = normal;
create table if not exists files (id integer primary key, path text unique, stamp text, problem text);
create virtual table if not exists passages using fts5(name, text, tokenize = 'porter unicode61');
"""
# A passage's row id is its file's id, and then its place in the file.
PLACE_BITS = 20
# Ranking costs by the match, so once rarer words have matched this many passages, commoner ones are left out.
MAX_MATCHES = 30_000
# Chinese and Japanese have no spaces, so the index gets a separator around each character.
UNSPACED = re.compile("([\u3040-\u30ff\u3400-\u9fff])")
SEPARATOR = "\x1f"


class FolderSource:
    def __init__(self, written: str, here: Path) -> None:
        self._written, self._near = os.path.normpath(written), (here, here / os.path.expanduser(written))
        self._top = Path(os.path.realpath(self._near[1]))
        # Each file that may be read: its real path, and how it is cited. Other processes share the index.
        self._cited: dict[str, str] = {}
        self._index = sqlite3.connect(":memory:")

    def close(self) -> None:
        self._index.close()

    async def open(self, allowed: Allowed, scope: str, skip: Skip, tell: Callable[[str], None]) -> int:
        """Count the files that can be searched. Each meaning of `allowed` needs a `scope` of its own."""
        stamps = await asyncio.to_thread(
            readable_files, self._top, self._near, allowed, lambda path, why: skip(self._name(path), why)
        )
        name = hashlib.sha256(os.fsencode(f"{self._top}\0{scope}")).hexdigest()[:24]
        async with alone_with(f"{name}.sqlite") as file:
            try:
                await self._update(file, stamps, tell)
            except sqlite3.DatabaseError:
                self.close()
                file.unlink(missing_ok=True)
                await self._update(file, stamps, tell)
            for path, problem in self._index.execute("select path, problem from files"):
                if problem:
                    skip(self._name(path), problem)
                else:
                    self._cited[path] = self._name(path)
        return len(self._cited)

    async def _update(self, file: Path, stamps: dict[str, str], tell: Callable[[str], None]) -> None:
        self.close()
        self._index = index = sqlite3.connect(file)
        index.executescript(SCHEMA)
        known = dict(index.execute("select path, stamp from files"))
        changed = [path for path in {**known, **stamps} if known.get(path) != stamps.get(path)]
        if len(changed) > 100:
            tell(f"Indexing {len(changed):,} files of {self._written}")
        try:
            for path in changed:
                text, problem = await asyncio.to_thread(_read, path) if path in stamps else ("", None)
                for (number,) in index.execute("delete from files where path = ? returning id", (path,)).fetchall():
                    index.execute("delete from passages where rowid between ? and ?", _rows(number))
                if path in stamps:
                    self._add(path, stamps[path], text, problem)
        except asyncio.CancelledError:
            # An interrupted first reading of many PDFs is not lost.
            index.commit()
            raise
        index.commit()

    async def search(self, query: str, start: int, count: int) -> list[Passage]:
        index, words = self._index, [f'"{word}"' for word in terms(UNSPACED.sub(r" \1 ", query))]
        counting = "select count(*) from passages where passages match ?"
        kept, total = [], 0
        for matches, word in sorted((index.execute(counting, (word,)).fetchone()[0], word) for word in words):
            if matches and (not total or total + matches <= MAX_MATCHES):
                kept.append(word)
                total += matches
        ranking = "select rowid from passages where passages match ? order by bm25(passages) limit ? offset ?"
        rows = index.execute(ranking, (" OR ".join(kept), count, start)).fetchall() if kept else []
        return [passage for (row,) in rows for passage in self._passages(row, row)]

    async def document(self, passage: Passage) -> list[Passage]:
        path = next(path for path, cited in self._cited.items() if cited == passage.source)
        found = self._index.execute("select id from files where path = ?", (path,)).fetchone()
        return self._passages(*_rows(found[0])) if found else []

    def _passages(self, first: int, last: int) -> list[Passage]:
        query = "select path, text from files, passages where files.id = ? and passages.rowid between ? and ?"
        rows = self._index.execute(query, (first >> PLACE_BITS, first, last))
        return [Passage(self._cited[path], text.replace(SEPARATOR, "")) for path, text in rows if path in self._cited]

    def _name(self, path: str) -> str:
        inside = path.removeprefix(str(self._top).rstrip("/"))
        return path if inside == path else (self._written.rstrip("/") + inside).removeprefix("./")

    def _add(self, path: str, stamp: str, text: str, problem: str | None) -> None:
        file = self._index.execute("insert into files values (null, ?, ?, ?)", (path, stamp, problem)).lastrowid
        assert file is not None
        name, parts = Path(path).stem, (UNSPACED.sub(rf"{SEPARATOR}\1{SEPARATOR}", part) for part in split(text))
        rows = ((row, name, part) for row, part in enumerate(parts, _rows(file)[0]))
        self._index.executemany("insert into passages (rowid, name, text) values (?, ?, ?)", rows)


def _read(path: str) -> tuple[str, str | None]:
    """The text, or why there is none."""
    try:
        if os.path.getsize(path) > MAX_BYTES:
            return "", f"it is over {MAX_BYTES // 10**6} MB"
        return text_of(Path(path).read_bytes(), html=path.lower().endswith((".html", ".htm"))), None
    except (OSError, SourceError) as error:
        return "", getattr(error, "strerror", None) or str(error)


def _rows(file: int) -> tuple[int, int]:
    return file << PLACE_BITS, (file + 1 << PLACE_BITS) - 1
