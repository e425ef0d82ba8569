"""Keeps the figures of runs without Tallyvisor, which no change to it can move."""
import json
from collections.abc import Callable

import harness

FOLDER = harness.BUILD / "bench"

Figures = dict[str, int]


class Baselines:
    def __init__(self, reuse: bool) -> None:
        self.reuse = reuse
        self.reused = False

    def get(self, measure: Callable[..., Figures], *args: str) -> Figures:
        path = FOLDER / "-".join([measure.__module__, measure.__name__, *args])
        if self.reuse and path.exists():
            self.reused = True
            return dict(json.loads(path.read_text()))
        figures = measure(*args)
        FOLDER.mkdir(exist_ok=True)
        path.write_text(json.dumps(figures))
        return figures
