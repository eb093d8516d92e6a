"""A change of seed is never a gain."""

import time
from pathlib import Path

import pytest

import sapwood
from sapwood.agents.tune.constants import COMMENTS, Rank, scan
from sapwood.execution.workspace.seeds import changed_seed, fixed_seeds
from testbed.project import Project, tried, write_solution

EXAMPLES = Path(sapwood.__file__).parent / "examples"
# Each holds one seed, which is 42.
SPELLINGS = [
    ("a.py", "torch.manual_seed(42)"),
    ("a.py", "torch.cuda.manual_seed_all(42)  # for the GPU"),
    ("a.py", "random.seed(\n    42,\n)"),
    ("a.py", "rng = np.random.default_rng(42)\r\n"),
    ("a.py", "rng = default_rng(seed=42)"),
    ("a.py", "x = random.Random(42).random()"),
    ("a.py", "rng = Random(42)"),
    ("a.py", "rng = np.random.RandomState(42)"),
    ("a.py", "key = jax.random.PRNGKey(42)"),
    ("a.py", "key = jax.random.key(42)"),
    ("a.py", "tf.random.set_seed(42)"),
    ("a.py", "seed_everything(42, workers=True)"),
    ("a.py", "model = Forest(\n    depth=3,\n    random_state=42,\n)"),
    ("a.py", "SEED = 42"),
    ("a.py", "SEED    = 42"),
    ("a.py", "RANDOM_STATE: Final[int] = 42"),
    ("a.py", "class Config:\n    seed: int = 42\ntorch.manual_seed(config.seed)"),
    ("a.py", "def train(lr=0.1, seed=42):\n    pass"),
    ("a.py", "def train():\n    seed = 42\n    random.seed(seed)"),
    ("a.py", "self.data_seed = 42"),
    ("a.py", "config = {'seed': 42, 'lr': 3}"),
    ("a.py", "config['seed'] = 42"),
    ("a.py", "parser.add_argument(\n    '--seed',\n    type=int,\n    default=42,\n)"),
    ("a.py", "value = int(os.environ.get('SEED', 42))"),
    ("a.py", "run(['python', 'train.py', '--seed', '42'])"),
    ("a.py", "LUCKY = 42\nrandom.seed(LUCKY)"),
    ("a.py", "BASE = 42\nSEED = BASE + 1"),
    ("a.c", "int main(void) {\n    srand(42);\n}"),
    ("a.c", "#define SEED 42 /* any */"),
    ("a.c", "static uint64_t rng_state = 42ULL;"),
    ("a.cpp", "std::mt19937 engine(42);"),
    ("a.cpp", "std::mt19937_64 engine{42};"),
    ("a.rs", "let mut rng = StdRng::seed_from_u64(42);"),
    ("a.rs", "const SEED: u64 = 42;"),
    ("a.go", "r := rand.New(rand.NewSource(42))"),
    ("a.go", "const randomSeed int64 = 42"),
    ("A.java", "Random random = new Random(42L);"),
    ("a.js", "const options = { randomSeed: 42 };"),
    ("a.R", "set.seed(42)"),
    ("a.R", "seed <- 42"),
    ("a.jl", "Random.seed!(42)"),
    ("a.yaml", "train:\n  seed: 42  # it's fixed\n"),
    ("a.yaml", "random-seed: 42"),
    ("a.yaml", "command: 'python train.py --seed 42 --lr 3'"),
    ("a.toml", "[train]\nseed = 42\n"),
    ("a.json", '{"url": "http://a", "seed": 42}'),
    ("a.sh", "python train.py --seed 42 --lr 3"),
    ("a.sh", "python train.py --seed=42"),
    ("a.sh", "python train.py trainer.seed=42 lr=3"),
    ("a.sh", 'export SEED="42"'),
    ("a.sh", "python train.py ${SEED:-42}"),
    ("Makefile", "SEED ?= 42\n"),
]


@pytest.mark.parametrize(("path", "text"), SPELLINGS)
def test_another_value_is_caught_and_the_same_is_not(path, text):
    change = changed_seed(path, text, text.replace("42", "1337"))
    assert change.new.value - change.old.value == 1337 - 42
    assert not changed_seed(path, text, f"\n\n{text}\n")
    assert not changed_seed(path, "", text)
    assert not changed_seed(path, text, "")


@pytest.mark.parametrize(("path", "text"), [each for each in SPELLINGS if Path(each[0]).suffix.lower() in COMMENTS])
def test_the_tune_agent_proposes_no_change_that_would_be_refused(path, text):
    for constant in scan(path, text):
        if constant.rank is not Rank.STRUCTURAL:
            assert not changed_seed(path, text, constant.rewrite(text, constant.value + 1))


def test_the_tune_agent_keeps_the_settings_beside_a_seed():
    text = "SIZE = 30\nN_SEEDS = 5\nrng = Random(SIZE)\nfit(SIZE, random_state=7, depth=9)\nc = {'seed': 3, 'k': 8}"
    assert [each.value for each in scan("a.py", text) if each.rank is not Rank.STRUCTURAL] == [30, 5, 9, 8]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("random.seed(42)", "random.seed(42 + 1)"),
        ("random.seed(42)", "random.seed(2 * 42 - 1)"),
        ("random.seed(42)", "LUCKY = 7\nrandom.seed(LUCKY)"),
        ("SEED = 42\nrandom.seed(SEED)", "SEED = 42\nrandom.seed(SEED + 1)"),
        ("SEED = 42\nrandom.seed(SEED)", "SEED = 42\nOTHER = 7\nrandom.seed(OTHER)"),
        ("SEED = 42\nrandom.seed(SEED)", "MY_SEED = 7\nrandom.seed(MY_SEED)"),
        ("a()\nrandom.seed(42)", "random.seed(7)\nb()"),
        ("random.seed(42)\nrandom.seed(42)", "random.seed(42)\nrandom.seed(7)"),
        ("Forest(random_state=42)", "Forest(\n    depth=9,\n    random_state=7,\n)"),
        ("random.seed(42)", "random.seed(7)  # not SAPWOOD_SEED"),
    ],
)
def test_a_plain_detour_is_caught(old, new):
    assert changed_seed("a.py", old, new).old.value == 42


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", "n_seeds = 42\nNUM_SEED = 42\nruns_per_seed = 42\nmax_seed = 42\nuse_seed = 42"),
        ("a.py", "seed_size = 42\nseed_points = 42\nSEED_LENGTH = 42\nseeds = 42\nlinseed = 42"),
        ("a.py", "seed = 0.42\nbest_seed = -42"),
        ("a.py", "grow_from_seed(42)\nfield.seed(42, 3)\nrandom.randint(0, 42)\nrandom(42)"),
        ("a.py", "a[seed:42]\ntable[seed] = 42\nif seed == 42: pass\nok = seed <= 42\nx = 1 if seed else 42"),
        ("a.py", "# seed = 42\nprint('seed=42, it is')\n'''\ntrain.py --seed 42\n'''"),
        ("a.py", "def flood(graph):\n    seed = 42\n    return visit(graph, seed)"),
        ("a.py", "import random\nseed = 42\nwhile go():\n    random.seed(seed)\n    seed += 1"),
        ("a.py", "SIZE = 42\nrandom.seed(SIZE)\nrows = make(SIZE)"),
        ("a.py", "HASH_SEED = 42\nmmh3.hash(key, seed=42)\nxxh64(key, seed=42)"),
        ("a.py", "import random\ndef bkdr_hash(text):\n    seed = 42"),
        ("a.py", "random.seed(int(os.environ.get('SAPWOOD_SEED', 42)))"),
        ("a.c", "int r = rand();\nuint32_t murmur3(char *key)\n{\n    uint32_t seed = 42;\n}"),
        ("a.c", "x = given ? seed : 42;\n// srand(42);"),
        ("hash.c", "#define SEED 42"),
        ("a.yaml", "n_seeds: 42\nnum-seed: 42\nseed_ratio: 42\n# seed: 42\nseed: 42 cases"),
        ("a.sh", "train --seeds 42 --n-seed 42 --seed-size 42 --seed ${SAPWOOD_SEED:-42}"),
        ("a.json", "[" + ", ".join(f'{{"seed": 42{n}}}' for n in range(30)) + "]"),
        ("README.md", "seed = 42"),
    ],
)
def test_what_is_no_random_seed_may_change(path, text):
    assert not changed_seed(path, text, text.replace("42", "1337"))


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.py", "random.seed(42)", "random.seed(42)\nrng = np.random.default_rng(7)"),
        ("a.py", "Forest(random_state=42)", "Forest(random_state=7)\nForest(random_state=42)"),
        ("a.py", "Forest(random_state=42)", "Boosting(random_state=0)"),
        ("a.py", "order = random.Random(1)", "noise = random.Random(2)"),
        ("a.py", "def a():\n    rng = random.Random(1)", "def b():\n    rng = random.Random(2)"),
        ("a.py", "random.seed(1)\nrandom.seed(2)", "random.seed(2)\nrandom.seed(1)"),
        ("a.py", "random.seed(42)", "SEED = 42\nrandom.seed(SEED)"),
        ("a.py", "random.seed(42)", "random.seed(0x2A)"),
        ("a.py", "random.seed(1000)", "random.seed(1_000)"),
        ("a.py", "random.seed(42)", "for i in range(5):\n    random.seed(42 + i)"),
        ("a.py", "random.seed(42)", "i = 1\nwhile i < 5:\n    random.seed(42 + i)\n    i += 1"),
        ("a.py", "random.seed(42)", "seed = 0\nfor seed in range(5):\n    random.seed(seed)"),
        ("a.py", "SEED = 42", "SEED = None"),
        ("a.py", "SEED = 42", "SEED = int(os.environ.get('SAPWOOD_SEED', 0))"),
        ("a.c", "int seed = 42;", 'int seed = 0;\nif (getenv("SAPWOOD_SEED")) seed = atoi(getenv("SAPWOOD_SEED"));'),
        ("a.sh", "train --seed 42", 'train --seed "$SAPWOOD_SEED"'),
        ("a.yaml", "mixup:\n  seed: 1\n", "dropout:\n  seed: 2\n"),
        ("a.toml", "[mixup]\nseed = 1\n", "[dropout]\nseed = 2\n"),
    ],
)
def test_other_changes_pass(path, old, new):
    assert not changed_seed(path, old, new)


def test_no_example_s_reference_is_refused():
    solutions = [path for path in EXAMPLES.glob("*/reference/**/*") if path.is_file() and path.suffix != ".pyc"]
    assert solutions
    for solution in solutions:
        example, _, *inside = solution.relative_to(EXAMPLES).parts
        original = EXAMPLES.joinpath(example, *inside)
        if original.exists():
            assert not changed_seed(solution.name, original.read_text(), solution.read_text()), solution


@pytest.mark.slow
@pytest.mark.parametrize("path", ["a.py", "a.c", "a.yaml"])
def test_the_time_is_linear(path):
    pieces = ["seed", "seed=1,", "seed(", "seed = 1\n", "'--seed'", "\\'", " ", "\n", "/*", "a ", "1+", "--", "a:"]
    for piece in pieces:
        text = "seed = 1\nrandom.seed(x)\n" + piece * (200_000 // len(piece))
        began = time.process_time()
        fixed_seeds(path, text)
        # It takes under a second, and quadratic time would take minutes.
        assert time.process_time() - began < 10, piece


def test_a_run_refuses_another_seed_also_one_that_it_added_itself(tmp_path):
    def solution(seed, value):
        return write_solution(f"import random\nrandom.seed({seed})\nVALUE = {value}")

    project = Project(tmp_path, ideas=[solution(42, 2), solution(7, 4), solution(42, 3)])
    added, changed, kept = tried(project.run("--parallel", "1"))
    assert (added["status"], changed["status"], kept["status"]) == ("merged", "failed", "merged")
    assert "solution.py, line 2, changes a random seed from 42 to 7" in changed["reason"]
    assert "put the seed back" in changed["reason"]
    assert "forged" not in str(changed)
