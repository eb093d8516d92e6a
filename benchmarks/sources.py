"""How fast a folder of 10,000 documents is indexed, opened again and searched. No model is involved."""

import asyncio
import itertools
import os
import random
import statistics
import string
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from sapwood.agents.research.library import Library
from sapwood.task.secrets import Secrets

VOCABULARY = 50_000
WORDS_A_DOCUMENT = 1000
QUERIES = 200


async def measure(documents: int, folder: Path) -> None:
    rng = random.Random(documents)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9))) for _ in range(VOCABULARY)]
    # Zipf's law, for documents and queries alike, so most queries hold a word that is in nearly every passage.
    weights = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))

    def text(length: int) -> str:
        return " ".join(rng.choices(words, cum_weights=weights, k=length))

    for number in range(documents):
        path = folder / f"{number // 100}" / f"{number}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text(WORDS_A_DOCUMENT))
    for name in ("first opening", "next opening"):
        with closing(Library(Secrets(), lambda _: None)) as library:
            started = time.process_time()
            await library.open([str(folder)], folder)
            print(f"{documents:,} documents, {name}: {time.process_time() - started:.2f} CPU-seconds")
            times = []
            for query in [words[0], *(text(rng.randint(1, 12)) for _ in range(QUERIES))]:
                started = time.process_time()
                assert await library.search(query, 0, 8)
                times.append(1000 * (time.process_time() - started))
    print(f"  a search: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")


def main(*sizes: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for size in sizes or ("1000", "10000"):
            asyncio.run(measure(int(size), Path(scratch, size)))


if __name__ == "__main__":
    main(*sys.argv[1:])
