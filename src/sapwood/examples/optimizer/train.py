"""Train with the rule in optimizer.py, and count the steps until a split's text reaches the target loss."""

import ast
import os
import random
import sys
from pathlib import Path

from network import EMBEDDINGS, ROWS, WIDTH, gradients, loss, read

TARGET, BATCH, CHECK_EVERY, MAX_STEPS = 2.2, 16, 10, 1000
# With no import, attribute or index, the rule can't reach the text, the clock or this trainer.
SYNTAX = (ast.Module, ast.FunctionDef, ast.arguments, ast.arg, ast.Return, ast.Assign, ast.AugAssign, ast.If, ast.Expr)
SYNTAX += (ast.Name, ast.Constant, ast.Tuple, ast.Call, ast.IfExp, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare)
SYNTAX += (ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context)

tree = ast.parse(Path("optimizer.py").read_bytes())
if refused := {type(node).__name__ for node in ast.walk(tree) if not isinstance(node, SYNTAX)}:
    sys.exit(f"optimizer.py may hold only arithmetic, but it uses {', '.join(sorted(refused))}. See README.md.")
rule = {"__builtins__": {"abs": abs, "min": min, "max": max}}
exec(compile(tree, "optimizer.py", "exec"), rule)

rng = random.Random(int(os.environ.get("SAPWOOD_SEED", 0)))
train, scored = read("train"), read(sys.argv[1])
weights = [[rng.gauss(0, 0.1) for _ in range(WIDTH)] for _ in range(ROWS)]
memory = [[(0.0, 0.0)] * WIDTH for _ in range(ROWS)]
before = loss(weights, scored)
for step in range(1, MAX_STEPS + 1):
    for row, slopes in enumerate(gradients(weights, rng.choices(train, k=BATCH))):
        for i, slope in enumerate(slopes):
            weight, first, second = rule["update"](weights[row][i], slope, step, row < EMBEDDINGS, *memory[row][i])
            weights[row][i], memory[row][i] = weight, (first, second)
    if step % CHECK_EVERY == 0:
        now = loss(weights, scored)
        print(f"after {step}, the loss is {now:.3f}")
        if now <= TARGET:
            # Interpolated, so that a gain of a few steps shows.
            print(f"steps: {step - CHECK_EVERY * (TARGET - now) / (before - now):.1f}")
            break
        before = now
else:
    sys.exit(f"The loss did not reach {TARGET} in {MAX_STEPS} steps.")
