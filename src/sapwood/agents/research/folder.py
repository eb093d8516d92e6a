"""A local folder as a source: BM25 over its passages, in an SQLite index that is kept and brought up to date."""

import hashlib
import os
import re
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from sapwood.agents.research.documents import MAX_BYTES, text_of
from sapwood.agents.research.listing import Allowed, Skip, readable_files
from sapwood.agents.research.passages import Passage, SourceError, cache_folder, split, terms

SCHEMA = """
pragma journal_mode = wal;
pragma synchronous = off;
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


class Folder:
    def __init__(self, written: str, top: Path, scope: str = "") -> None:
        """Indexes of one folder under different hiding rules need different `scope`s."""
        self._written, self._top = os.path.normpath(written), top
        name = hashlib.sha256(os.fsencode(f"{top}\0{scope}")).hexdigest()[:24]
        self._index = sqlite3.connect(cache_folder() / f"{name}.sqlite", timeout=3600, check_same_thread=False)
        self._index.executescript(SCHEMA)
        self._paths: dict[int, str] = {}

    def close(self) -> None:
        self._index.close()

    def update(self, allowed: Allowed, skip: Skip, tell: Callable[[str], None]) -> int:
        """Read what has changed since the last time, and count the files that can be searched."""
        index = self._index
        stamps = readable_files(self._top, allowed, lambda path, why: skip(self._cited(path), why))
        known = dict(index.execute("select path, stamp from files"))
        changed = [path for path in {**known, **stamps} if known.get(path) != stamps.get(path)]
        if len(changed) > 100:
            tell(f"Indexing {len(changed):,} files of {self._written}")
        committed = time.monotonic()
        for path in changed:
            for (file,) in index.execute("delete from files where path = ? returning id", (path,)).fetchall():
                index.execute("delete from passages where rowid between ? and ?", _rows(file))
            if path in stamps:
                self._add(path, stamps[path])
            # An interrupted first reading of many PDFs is not lost.
            if time.monotonic() > committed + 5:
                index.commit()
                committed = time.monotonic()
        index.commit()
        for file, path, problem in index.execute("select id, path, problem from files"):
            if problem:
                skip(self._cited(path), problem)
            elif path in stamps:
                self._paths[file] = path
        return len(self._paths)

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
        file = next(file for file, path in self._paths.items() if self._cited(path) == passage.source)
        return self._passages(*_rows(file))

    def _passages(self, first: int, last: int) -> list[Passage]:
        if (path := self._paths.get(first >> PLACE_BITS)) is None:
            return []
        texts = self._index.execute("select text from passages where rowid between ? and ?", (first, last))
        return [Passage(self._cited(path), text.replace(SEPARATOR, "")) for (text,) in texts]

    def _cited(self, path: str) -> str:
        return (self._written.rstrip("/") + path.removeprefix(str(self._top).rstrip("/"))).removeprefix("./")

    def _add(self, path: str, stamp: str) -> None:
        text, problem = "", None
        try:
            if os.path.getsize(path) > MAX_BYTES:
                raise SourceError(f"it is over {MAX_BYTES // 10**6} MB")
            text = text_of(Path(path).read_bytes(), html=path.lower().endswith((".html", ".htm")))
        except (OSError, SourceError) as error:
            problem = getattr(error, "strerror", None) or str(error)
        file = self._index.execute("insert into files values (null, ?, ?, ?)", (path, stamp, problem)).lastrowid
        assert file is not None
        name, parts = Path(path).stem, (UNSPACED.sub(rf"{SEPARATOR}\1{SEPARATOR}", part) for part in split(text))
        rows = ((row, name, part) for row, part in enumerate(parts, _rows(file)[0]))
        self._index.executemany("insert into passages (rowid, name, text) values (?, ?, ?)", rows)


def _rows(file: int) -> tuple[int, int]:
    return file << PLACE_BITS, (file + 1 << PLACE_BITS) - 1
