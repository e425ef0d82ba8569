"""Runs the commands that connect to a machine, and reads what `tally stat` writes."""
import contextlib
import csv
import dataclasses
import json
import os
import tempfile
from pathlib import Path

import guests
import harness


@dataclasses.dataclass(repr=False)
class Stat:
    run: harness.Run
    text: str

    def __repr__(self):
        return self.text + self.run.errors

    @property
    def rows(self):
        """Those of -x,"""
        return list(csv.reader(self.text.splitlines()))

    @property
    def counts(self):
        return {row[2]: int(row[0]) for row in self.rows}

    @property
    def coverage(self):
        return {row[2]: float(row[4]) for row in self.rows}

    @property
    def objects(self):
        return [json.loads(line) for line in self.text.splitlines()]

    def cells(self, title):
        """What follows the title in the first such row of a table."""
        rows = [line[len(title) + 2:].split() for line in self.text.splitlines()
                if line.startswith(f"  {title}  ")]
        assert rows, self
        return rows[0]


def stat(*args, status=harness.CLEAN, **options):
    path = harness.scratch_file(b"earlier results\n")
    run = harness.tally("stat", "-o", path, *args, **options).ended_with(status)
    return Stat(run, path.read_text())


@harness.shared
def boot_and_stat(machine, *args, **options):
    harness.lab("setup", machine)
    return stat("--machine", machine, *args, **options)


def number(cell):
    return int(cell.replace(",", ""))


@dataclasses.dataclass
class Running:
    """A machine that other commands reach by --port."""
    console: harness.Session
    port: str

    def tally(self, command, *args, status=harness.CLEAN):
        return harness.tally(command, "--port", self.port, *args).ended_with(status)

    def stat(self, *args, **options):
        return stat("--port", self.port, *args, **options)

    def count_run(self, vm, *args, **options):
        return self.stat("--vm", vm, "-r", 1, *args, **options)

    def command_for_run(self, vm):
        """A command line that starts the VM, and lasts until it has stopped."""
        return harness.TALLY, "stat", "-qnr1", f"--vm={vm}", "--port", self.port

    def run_once(self, vm):
        harness.tally(*self.command_for_run(vm)[1:]).ended_with(harness.CLEAN)

    def watch(self, vm, *args):
        """Has `record` or `trace` follow one run of the VM."""
        with harness.tally_session(*args, "--port", self.port, "--vm", vm) as tool:
            tool.await_error("waiting for the VM")
            self.tally("vm", "start", vm)
            return tool.finish().ended_with(harness.CLEAN)

    @contextlib.contextmanager
    def with_vm(self, name):
        self.tally("vm", "start", name)
        try:
            yield
        finally:
            self.tally("vm", "stop", name)


@contextlib.contextmanager
def running(machine, *sections, args=(), faults=""):
    """Beside these VMs there is `idle` on core 0, which keeps the machine on."""
    conf = guests.configuration(guests.small("idle", "idle"), *sections)
    with tempfile.TemporaryDirectory() as folder:
        port = f"unix:{Path(folder, 'line')}"
        with harness.session(machine, conf, *guests.ONLY_FINAL_REPORT, "--listen", port, *args,
                             faults=faults, seconds=harness.LINUX_SECONDS) as console:
            console.expect("vm idle started")
            yield Running(console, port)


@contextlib.contextmanager
def controlled(folder, *args):
    """Gives a function that sends a command to --control, and waits for the answer."""
    fifos = [folder / "control", folder / "answers"]
    for fifo in fifos:
        os.mkfifo(fifo)
    commands, answers = (os.open(fifo, os.O_RDWR) for fifo in fifos)
    stream = harness.Stream(answers, harness.BOOT_SECONDS)

    def tell(command):
        os.write(commands, f"{command}\n".encode())
        stream.expect("ack\n\0")

    with harness.tally_session(*args, f"--control=fifo:{fifos[0]},{fifos[1]}") as tool:
        tell("ping")
        yield tell, tool
        tell("stop")
        tool.finish().ended_with(harness.CLEAN)
    os.close(commands)
    os.close(answers)
