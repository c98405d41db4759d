"""Write students.csv: 400 generated students, of whom 91 pass."""

from itertools import count
from pathlib import Path

import numpy as np
import polars as pl


def students(seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    hours = rng.normal(9, 4, 400).clip(0, 25).round(1)
    attendance = rng.normal(80, 11, 400).clip(40, 100).round().astype(int)
    female = rng.random(400) < 0.5
    passed = rng.logistic(size=400) < -8.367 + 0.137 * hours + 0.064 * attendance + 0.669 * female
    gender, result = np.where(female, "Female", "Male"), np.where(passed, "Passed", "Failed")
    columns = {"hours": hours, "attendance": attendance, "gender": gender, "result": result}
    return pl.DataFrame({"student": np.arange(1, 401), **columns})


if __name__ == "__main__":
    frame = next(f for f in map(students, count()) if (f["result"] == "Passed").sum() == 91)
    frame.write_csv(Path(__file__).with_name("students.csv"))
