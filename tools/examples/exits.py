#!/usr/bin/env python3
"""Boots a kernel in the lab, and shows what it did and what its exits cost."""
import argparse
import sys

import tally


def measure(kernel: str, initrd: str | None, append: str | None, lab: str) -> tally.Reading:
    with tally.boot(kernel=kernel, initrd=initrd, append=append, machine=lab) as machine:
        counter = machine.counter("instructions,cycles", vm="guest")
        counter.start()
        machine.start_vms()
        machine.wait_for_vm("guest")
        counter.stop()
        return counter.read(reasons=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel")
    parser.add_argument("--initrd")
    parser.add_argument("--append")
    parser.add_argument("--machine", default="auto")
    args = parser.parse_args()
    try:
        reading = measure(args.kernel, args.initrd, args.append, args.machine)
    except tally.Error as error:
        sys.exit(f"exits.py: {error}")
    print(f"guest: {reading.guest['instructions'].value} instructions")
    for name, reason in reading.vcpus[0].reasons.items():
        print(f"{name}: {reason.exits} exits, {reason.host['cycles'].value} cycles")


if __name__ == "__main__":
    main()
