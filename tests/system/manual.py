"""Takes commands and their sample output from the manual, and runs them as a reader would."""
import dataclasses
import os
import re
import subprocess
from pathlib import Path

import harness

SOURCE = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"0x[0-9a-f]+|\+inf|[-+]?\d[\d,.]*")


@dataclasses.dataclass
class Step:
    """A block of shell commands, and the block of text after it, if there is one."""
    commands: str
    sample: str = ""


def steps(page, heading):
    _, found, rest = (SOURCE / page).read_text().partition(f"# {heading}\n")
    assert found, heading
    result = []
    for language, text in BLOCK.findall(rest.partition("\n## ")[0]):
        if language == "sh":
            result.append(Step(text))
        elif language == "text":
            result[-1].sample = text
    return result


def shape(line):
    """Without the figures and the spacing, which change with the compiler and Debian's kernel."""
    return " ".join(NUMBER.sub("N", line).split())


def run(step, folder, before=""):
    """Returns what the terminal shows, once each line of the sample has been found there."""
    environment = {name: value for name, value in os.environ.items() if name != "TALLY_PORT"}
    done = subprocess.run(["timeout", str(harness.LINUX_SECONDS), "bash", "-ec",
                           before + step.commands], cwd=folder, env=environment, text=True,
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT)
    print(step.commands + done.stdout)  # `pytest -s` shows new samples for the page
    assert done.returncode == 0
    printed = {shape(line) for line in done.stdout.splitlines()}
    assert [line for line in step.sample.splitlines()
            if line not in ("", "...") and shape(line) not in printed] == []
    return done.stdout


def figures(text, title):
    """The numbers in the first row that begins with the title, which is a pattern."""
    row = re.search(rf"^ *{title} +([-+]?\d.*)", text, re.MULTILINE)
    assert row, title
    return [float(number.replace(",", "")) for number in NUMBER.findall(row[1])]
