"""Made every CSV file here, run from the folder above. It is hidden, since it gives the answers away."""

import math
import random
from pathlib import Path

rng = random.Random(20_270_102)


def delivery(number):
    shop, door = ([round(rng.uniform(0, 8), 1) for _ in "xy"] for _ in range(2))
    hour, day, rain, items = rng.randrange(7, 23), rng.randrange(7), int(rng.random() < 0.3), rng.randint(1, 9)
    blocks = abs(shop[0] - door[0]) + abs(shop[1] - door[1])
    rush = (day < 5) * sum(math.exp(-((hour - peak) ** 2) / 2) for peak in (8, 17.5))
    bridge = 7 * ((shop[0] < 4) != (door[0] < 4))
    minutes = (6 + 1.2 * items + bridge + blocks * (2.2 + 2 * rush + 0.8 * rain)) * rng.lognormvariate(0, 0.1)
    return [number, *shop, *door, hour, day, rain, items, round(minutes, 1)]


def write(path, header, rows):
    Path(path).write_text("".join(",".join(map(str, row)) + "\n" for row in [[header], *rows]))


columns = "id,shop_x,shop_y,door_x,door_y,hour,day,rain,items"
train, test = [delivery(number) for number in range(600)], [delivery(number) for number in range(600, 1800)]
splits = rng.sample(["dev", "test", "final"] * 400, k=1200)
write("data/train.csv", f"{columns},minutes", train)
write("data/test.csv", columns, [row[:-1] for row in test])
write("data/sample_submission.csv", "id,minutes", [[row[0], 30] for row in test])
write("private/answers.csv", "id,minutes,split", [[row[0], row[-1], splits.pop()] for row in test])
