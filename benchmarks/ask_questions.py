"""Questions with known answers: about an invented company's wiki, and about the source of Python's own library."""

import random
import shutil
import sysconfig
from pathlib import Path

SYLLABLES = "bar cor dun fel gal hem jor kel lum mor nev orl pax quin ros sil tor ul vex wyn".split()  # noqa: SIM905
CHORES = [
    "Its logs are rotated every night, and kept for {n} days.",
    "A restart takes about {n} seconds, most of it spent warming caches.",
    "The alert fires when the queue holds over {n} messages.",
    "Changes are reviewed on weekdays, and rolled out in {n} steps.",
    "Its dashboard has {n} panels, of which latency is the one to watch.",
    "Backups are tested by restoring them every {n} days.",
]
MODULES = "http email logging json urllib xml asyncio concurrent wsgiref".split()  # noqa: SIM905
# Model-written, with answers read from the source.
LIBRARY = [
    ("What is the largest number of headers that http.client accepts?", r"\b100\b"),
    ("How many redirections at most does urllib's HTTPRedirectHandler follow in total?", r"\b10\b"),
    ("What is the default TCP logging port in logging.handlers?", r"\b9020\b"),
    ("What is the default port of the logging config listener?", r"\b9030\b"),
    ("What is asyncio's SSL handshake timeout, in seconds?", r"\b60\b"),
    ("What is the default maximum line length of an email policy?", r"\b78\b"),
    ("How many workers at most can a ProcessPoolExecutor have on Windows?", r"\b61\b|63 - 2"),
    ("Which character set does the default error page of http.server declare?", r"(?i)utf-?8"),
]


def make_corpus(folder: Path, seed: int, each: int = 8) -> list[tuple[str, str, str]]:
    """Write the corpus, and return each question's kind, its text and a pattern that a right answer matches."""
    rng = random.Random(seed)
    names = rng.sample([(one + two).title() for one in SYLLABLES for two in SYLLABLES if one != two], 240)
    services = names[:200]
    clusters = names[200:]
    ports = dict(zip(services, rng.sample(range(2000, 9000), len(services)), strict=True))
    racks = dict(zip(clusters, rng.sample(range(101, 999), len(clusters)), strict=True))
    homes = {service: rng.choice(clusters) for service in services}
    pages = {
        name: [f"The {name} service listens on port {ports[name]}.", f"{name} runs on the {homes[name]} cluster."]
        for name in services
    }
    pages |= {name: [f"The {name} cluster is housed in rack {racks[name]}."] for name in clusters}
    (folder / "wiki").mkdir(parents=True)
    for name, facts in pages.items():
        sentences = facts + [chore.format(n=rng.randrange(3, 90)) for chore in rng.sample(CHORES, 4)]
        rng.shuffle(sentences)
        (folder / "wiki" / f"{name.lower()}.md").write_text(f"# {name}\n\n{' '.join(sentences)}\n")
    for module in MODULES:
        source = Path(sysconfig.get_path("stdlib"), module)
        shutil.copytree(source, folder / "python" / module, ignore=shutil.ignore_patterns("__pycache__"))
    one = services[:each]
    two = services[each : 2 * each]
    return [
        *(("one page", f"Which port does {name} listen on?", rf"\b{ports[name]}\b") for name in one),
        *(
            ("two pages", f"Which rack houses the cluster that {name} runs on?", rf"\b{racks[homes[name]]}\b")
            for name in two
        ),
        *(("code", *question) for question in LIBRARY[:each]),
    ]
