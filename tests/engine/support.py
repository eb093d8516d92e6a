"""What the engine's tests share."""

# The noise follows the code as well as the seed, so it is reproducible but never shared by the two sides.
NOISY_EVALUATOR = """\
import os, random, solution
noise = random.Random(os.environ["SAPWOOD_SEED"] + open("solution.py").read()).gauss(0, 1)
print("score:", solution.VALUE + noise)
"""
# Seeds follow the commit's files, so the task file, which names a temporary folder, stays out of them.
NOISY = {"eval.py": NOISY_EVALUATOR, ".gitignore": "sapwood.toml\n"}
