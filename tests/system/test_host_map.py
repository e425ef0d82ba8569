"""The hypervisor's live page tables, as QEMU's monitor walks them. Both vendors get the same."""
import json
import re
import socket
import tempfile
from pathlib import Path

import pytest

import guests
import harness

PAGE, LARGE_PAGE = 1 << 12, 1 << 21
CORES, STACK_BYTES, FAULT_STACK_BYTES = 2, 32 << 10, 8 << 10
CR0_WRITE_PROTECT, EFER_NO_EXECUTE = 1 << 16, 1 << 11
TSS_FIRST_INTERRUPT_STACK = 36

pytestmark = pytest.mark.machines(harness.QEMU_AMD)


class Monitor:
    def __init__(self, connection):
        self.file = connection.makefile("rw")
        self.call("qmp_capabilities")

    def call(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self.file, flush=True)
        return next(reply["return"] for reply in map(json.loads, self.file)
                    if "QMP" not in reply and "event" not in reply)

    def ask(self, line, core=0):
        return self.call("human-monitor-command", **{"command-line": line, "cpu-index": core})

    def registers(self, core):
        text = self.ask("info registers", core)
        found = {name: int(value, 16) for name, value in re.findall(r"(\w+)=([0-9a-f]+)\b", text)}
        tss = int(re.search(r"TR =\w+ (\w+)", text)[1], 16)
        stack = self.ask(f"x /1gx {tss + TSS_FIRST_INTERRUPT_STACK:#x}", core)
        return {**found, "fault_stack": int(stack.split()[1], 16)}

    def pages(self):
        """Each one's frame and flags, of which X is no-execute and P a large page."""
        rows = re.findall(r"(\w{16}): (\w{16}) (\S+)", self.ask("info tlb"))
        return {int(address, 16): (int(frame, 16), flags) for address, frame, flags in rows}


@harness.shared
def snapshot(machine):
    """Taken while no VM runs, so that each core is in the hypervisor."""
    conf = guests.configuration(guests.small("guest", "halt", cores="0-1", autostart="no"))
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as connection:
        path = Path(folder, "monitor")
        settings = f"qemu-args=-qmp qemu-args=unix:{path},server=on,wait=off"
        with harness.session(machine, conf, faults=settings) as session:
            session.send("vm list\r")
            session.expect("memory are free")
            connection.settimeout(harness.BOOT_SECONDS)
            connection.connect(str(path))
            monitor = Monitor(connection)
            monitor.call("stop")
            taken = [monitor.registers(core) for core in range(CORES)], monitor.pages()
            monitor.call("cont")
            return taken


def test_every_core_obeys_the_same_tables(machine):
    cores, _ = snapshot(machine)
    assert len({core["CR3"] for core in cores}) == 1
    assert all(core["CR0"] & CR0_WRITE_PROTECT and core["EFER"] & EFER_NO_EXECUTE for core in cores)


def test_no_code_can_be_written_by_any_address(machine):
    cores, pages = snapshot(machine)
    code = {address: page for address, page in pages.items() if "X" not in page[1]}
    assert cores[0]["RIP"] & -PAGE in code and len(code) < 100
    assert not any("P" in flags for _, flags in code.values())
    # The monitor does not tell 2 MiB from 1 GiB, but a page ends before the next begins.
    addresses = sorted(pages)
    for address, following in zip(addresses, [*addresses[1:], 1 << 64]):
        frame, flags = pages[address]
        is_huge = following - address >= 1 << 30 and not (address | frame) % (1 << 30)
        size = PAGE if "P" not in flags else 1 << 30 if is_huge else LARGE_PAGE
        assert "W" not in flags or not any(0 <= it - frame < size for it, _ in code.values())


def test_each_stack_lies_between_unmapped_pages(machine):
    cores, pages = snapshot(machine)
    for core in cores:
        stacks = {core["RSP"]: STACK_BYTES, core["fault_stack"] - 1: FAULT_STACK_BYTES}
        for inside, size in stacks.items():
            top = next(at for at in range(inside & -PAGE, 1 << 64, PAGE) if at not in pages)
            assert [at in pages for at in range(top - size - PAGE, top, PAGE)] == [
                False, *[True] * (size // PAGE)]
