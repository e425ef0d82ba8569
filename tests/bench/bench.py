"""Prints what exits cost a Linux program, on machines whose TSC counts instructions."""
import argparse
import concurrent.futures
import os
import re
from typing import Optional

import guests
import harness

COLUMNS = {
    "cpuid": "CPUID round trip",
    "port": "Read of port 0x3ff",
    "sleep": "100 us sleep, late by",
    "loop": "200M loop, excess",
}
# The value is the `telemetry` setting.
SETUPS = {"no hypervisor": None, "Tallyvisor": "on", "Tallyvisor, telemetry off": "off"}
KERNEL_OPTIONS = "console=ttyS0 quiet cryptomgr.notests mitigations=off nokaslr norandmaps"
RESULT = r"exit_cost: (.*) end"


def measure(machine: str, guest: tuple[object, ...], telemetry: Optional[str]) -> dict[str, int]:
    if telemetry is None:
        output = harness.boot_without_hypervisor(machine, *guest, "--deterministic", until=RESULT)
    else:
        run = harness.boot(machine, *guest, "--deterministic", "--set", "mitigations=off",
                           "--set", "interval=0", "--set", f"telemetry={telemetry}",
                           seconds=harness.LINUX_SECONDS)
        output = run.ended_with(harness.CLEAN).output
    [result] = re.findall(RESULT, output)
    return {name: int(value) for name, value in re.findall(r"(\w+)=(-?\d+)", result)}


def print_row(machine: str, setup: str, cells: list[str]) -> None:
    figures = (cell.rjust(len(title)) for cell, title in zip(cells, COLUMNS.values()))
    print(f"{machine:12} {setup:26}", "  ".join(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machines", nargs="*", default=harness.EVERY_MACHINE, metavar="MACHINE")
    machines = parser.parse_args().machines
    if not set(machines) <= set(harness.EVERY_MACHINE):
        parser.error(f"the machines are {', '.join(harness.EVERY_MACHINE)}")

    init = (guests.FOLDER / "linux" / "exit_cost").read_bytes()
    guest = guests.linux(guests.initramfs({"init": init}), KERNEL_OPTIONS)
    print("Instructions on emulated machines, as a Linux guest's user space sees them.")
    print("Mitigations are off. The first three columns are medians of 1,000.\n")
    print_row("Machine", "Under", list(COLUMNS.values()))
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = {(machine, setup): pool.submit(measure, machine, guest, telemetry)
                for machine in machines for setup, telemetry in SETUPS.items()}
        for (machine, setup), row in rows.items():
            print_row(machine, setup, [f"{row.result()[column]:,}" for column in COLUMNS])


if __name__ == "__main__":
    main()
