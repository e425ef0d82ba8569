"""`tally gdb` and `tally vm dump`, with stock gdb and bare guests."""
import contextlib
import re
import resource
import signal
import stat
import subprocess
import time

import pytest

import guests
import harness
import sessions
from debugger import gdb
from guests import small

SMALL = guests.FOLDER / "debugged32.elf"
WIDE_SYMBOLS = guests.FOLDER / "bare-elf.elf64"
SMALL_ARGS = ("--kernel", SMALL, "--memory", "4M")
ROUNDS, HIGH = 2000, 0xc0000000
PLACES = ("has_registers", "emulated", "count_from", "count_to", "timed", "has_read", "outer")
NAPS = 200
# Of the way out of the guest and back. A hold itself lasts for millions.
MOST_TICKS_OF_A_HOLD = 100_000

long = pytest.mark.long


@pytest.fixture(scope="module")
def lab(machine):
    """`beside` shares core 1 with the small guest. Core 3 serves the link."""
    off = {"autostart": "no"}
    sections = [guests.section("small", SMALL_ARGS, cores=1, **off),
                small("beside", "sleep=30", cores=1, **off),
                small("pair", "smp=2 smp_storm", cores="1,2", **off),
                small("virtual", "held", cores=1, **off),
                small("direct", "direct held", cores=1, interrupts="direct", **off),
                small("never", "idle", **off)]
    with sessions.running(machine, *sections, args=("--host-cores", 4)) as running:
        yield running


@contextlib.contextmanager
def debugging(lab, vm, *args):
    """The VM starts anew, and is off afterwards."""
    wide = () if vm == "small" else ("--arch", "x86-64")
    lab.console.position = len(lab.console.text)
    with gdb(WIDE_SYMBOLS if wide else SMALL) as it:
        it.connect(vm, "--port", lab.port, "--restart", *wide, *args)
        try:
            yield it
        finally:
            harness.tally("vm", "stop", vm, "--port", lab.port)
        it("detach")


def state(lab, vm):
    return re.match(rf"vm {vm}: (.*?);", lab.tally("vm", "list", vm).output)[1]


def await_state(lab, vm, wanted):
    while state(lab, vm) != wanted:
        assert time.monotonic() < lab.console.deadline
        time.sleep(0.1)


@pytest.mark.parametrize("machine", [
    harness.QEMU_AMD, pytest.param(harness.BOCHS_INTEL, marks=long)])
def test_gdb_follows_a_32_bit_kernel_from_its_first_instruction_to_its_end(machine):
    harness.lab("setup", machine)
    with gdb(SMALL) as it:
        it.connect("--machine", machine, "--deterministic", *SMALL_ARGS, "-e",
                   "instructions,branches")
        assert it.place() == "start" and '"i386"' in it("show architecture")
        assert it.number("$eax") == 0x2badb002 and "PG" not in it("print $cr0")
        assert "Cannot access memory" in it(f"x/x {HIGH} + (int)&mapped_later")
        code = it("x/64xb has_registers")
        it(*(f"break *{place}" for place in PLACES), f"break *{HIGH} + (int)&mapped_later",
           "set breakpoint always-inserted on")
        assert it("x/64xb has_registers") == code

        assert "Breakpoint 1," in it("continue")
        assert it.number("$ebx") == 0x11223344 and "{1, 2, 3, 4}" in it("print $xmm1.v4_int32")
        assert re.search(r"R7: Valid .* \+1 .*\n=>R6: Zero .*\n  R5: Empty", it("info float"))
        it("set $ebx = 0x55", "set $xmm2.v4_int32[3] = 9", "set $st0 = 42")
        for refused in "$mxcsr = 0xffff0000", "$cr3 = 0x1000", "$cs = 8":
            assert "Could not write register" in it(f"set {refused}")
        assert "Breakpoint 2," in it("continue")
        assert (it.word("seen_ebx"), it.number("((int *)&seen_xmm2)[3]"), it.word("seen_st0")) == (
            0x55, 9, 42)
        it("stepi")
        assert it.place() == "emulated + 2"

        assert "Breakpoint 3," in it("continue")
        it.counts()
        assert "Breakpoint 4," in it("continue")
        assert it.counts() == {"instructions": 2 * ROUNDS, "branches": ROUNDS, "emulated": 0}
        it("stepi 2")
        assert it.counts() == {"instructions": 2, "branches": 0, "emulated": 0}

        assert "Breakpoint 5," in it("continue")
        it("watch *(int *)&watched")
        assert re.search(r"Old value = 0\nNew value = 7\n", it("continue"))
        it("delete $bpnum", "delete 6", "rwatch *(int *)&watched")
        assert "Value = 7" in it("continue") and it.place() == "has_read"
        assert 0 < it.word("ticks", "long long") < MOST_TICKS_OF_A_HOLD
        assert "Breakpoint 8," in it("continue") and it.number("$pc") > HIGH
        assert "Breakpoint 7," in it("continue")
        assert it.number("((int (*)(int))twice)(21)") == 42
        assert "exited normally" in it("set var *(int *)&order = 1", "continue")


@long
def test_control_c_holds_a_guest_that_never_exits_and_its_neighbour_runs_on(lab):
    with debugging(lab, "small") as it:
        it("break inner", "continue", "delete")
        it.begin("continue")
        await_state(lab, "small", "running")
        assert "SIGINT" in it.press_control_c()
        assert re.search(r"(?s)#0 .* inner.*#1 .* outer", it("backtrace"))
        turns = it.word("turns")
        lab.console.command("vm start beside", r"beside: telem\.\d+>STATE\S* = finished")
        assert state(lab, "small") == "paused" and it.word("turns") == turns
        for command in ("vm", "resume"), ("vm", "restart"), ("vm", "destroy"), ("gdb",):
            assert "tally gdb (pid" in lab.tally(*command, "small", status=harness.BAD_INPUT).errors
        it("kill")
        await_state(lab, "small", "stopped: on request")


@long
def test_a_failed_vm_is_shown_as_it_stood_by_gdb_and_by_its_dump(lab, tmp_path):
    with debugging(lab, "small") as it:
        assert re.search(r"(?s)triple fault.*SIGSEGV", it("set var *(int *)&order = 2", "continue"))
        registers, trace = it("info registers general"), it("backtrace")
        assert "ud2" in it("x/i $pc") and "outer" in trace
        assert "terminated with signal SIGSEGV" in it("continue")
    with gdb(SMALL) as it:
        assert "failed: triple fault" in it.connect("small", "--port", lab.port)
        assert it("info registers general") == registers and it("backtrace") == trace
        it("detach")
    lab.tally("vm", "dump", "small", "-o", tmp_path / "core")
    with gdb(SMALL, tmp_path / "core") as it:
        assert "SIGSEGV" in it.text and it("backtrace") == trace
        assert it("info registers general").split("\n")[:9] == registers.split("\n")[:9]
        assert it.number(f"*(int *)({HIGH} + (int)&order)") == 2
        assert "{1, 2, 3, 4}" in it("print $xmm1.v4_int32")
        assert "Cannot access memory" in it("x/x 0x80000000")
    facts = (tmp_path / "core").stat()
    assert stat.S_IMODE(facts.st_mode) == 0o600 and facts.st_blocks * 512 < 1 << 20


@long
def test_vcpus_are_threads(lab, tmp_path):
    with debugging(lab, "pair") as it:
        assert re.search(r"vCPU 0\).*\n.*vCPU 1, waiting to be started", it("info threads"))
        assert "Thread 2 hit Breakpoint 1" in it("break secondary_main", "continue")
        it("delete", "break apic_send")
        hits = {re.search(r"Thread (\d) hit", it("continue"))[1] for _ in range(12)}
        assert hits == {"1", "2"}

        it("delete", "set scheduler-locking on")
        held = it("thread apply 1 info registers")
        before = it("thread 2", "print $pc")
        assert it("stepi 5", "print $pc").split("=")[1] != before.split("=")[1]
        assert it("thread apply 1 info registers") == held

        it("set scheduler-locking off", "detach")
        lab.console.expect(r"smp\.backward_tsc_steps=0")
        lab.console.expect(r"smp_storm\.begun")
        lab.tally("vm", "pause", "pair")
        it.connect("pair", "--port", lab.port, "--arch", "x86-64")
        live = it("thread apply all info registers rip rsp rax r15 cs")
        it("detach")
        lab.tally("vm", "dump", "pair", "-o", tmp_path / "core")
        assert state(lab, "pair") == "paused"
        dumped = it(f"core-file {tmp_path / 'core'}",
                    "thread apply all info registers rip rsp rax r15 cs")
        assert re.findall(r"(?m)^[rc]\w+ .*", dumped) == re.findall(r"(?m)^[rc]\w+ .*", live)
        assert it.number("*(long *)((1ul << 63) + (long)&scenarios_start)") == it.word(
            "scenarios_start", "long") != 0


@long
@pytest.mark.parametrize("vm", ["virtual", "direct"])
def test_the_clock_stands_still_and_the_timers_go_on_afterwards(lab, machine, vm):
    with debugging(lab, vm) as it:
        it("watch *(long *)&held_naps")
        for naps in range(1, 4):
            assert f"New value = {naps}" in it("continue")
        # The neighbour's sleep takes much longer than a nap, by the machine's own clock.
        lab.console.command("vm start beside", r"beside: telem\.\d+>STATE\S* = finished")
        assert "New value = 4" in it("continue")
        it("delete")
        holds = 20  # at most, so far
        while it.word("held_naps") < NAPS:
            holds += 2
            it("detach")
            it.connect(vm, "--port", lab.port, "--arch", "x86-64")
        start = len(lab.console.text)
        assert "exited normally" in it("set var *(long *)&held_is_dismissed = 1", "continue")
        lab.console.expect(rf"{vm}: telem\.\d+>STATE\S* = finished.*\n")
    run = harness.Run(None, lab.console.text[start:], "", vm)
    found = guests.findings(run)
    naps = found["held.naps"]
    # Bochs does not clear a deadline that has passed, so a hold may bring an interrupt twice.
    assert found["held.wrong_deadlines"] == 0 and naps <= found["held.interrupts"] <= naps + holds
    # The bare guest's HLT exits unless its interrupts are direct.
    halts = run.final.exits.get("HLT", {"count": 0})["count"]
    assert halts < naps / 2 if vm == "direct" else halts >= naps / 2
    # QEMU's time is this computer's, so only Bochs bounds how late a timer can be.
    assert machine == harness.QEMU_AMD or found["held.longest_us"] < 30_000


@long
def test_a_killed_tool_leaves_the_vm_running_without_its_breakpoints(lab, tmp_path):
    with gdb(SMALL) as it, harness.tally_session("gdb", "small", "--restart", "--port", lab.port,
                                                 "--socket", tmp_path / "socket") as tool:
        tool.await_error("target remote")
        assert stat.S_IMODE((tmp_path / "socket").stat().st_mode) & 0o077 == 0
        it(f"target remote {tmp_path / 'socket'}", "set breakpoint always-inserted on",
           *(f"break *{place}" for place in PLACES), "watch *(int *)&turns", "continue")
        assert it.place() == PLACES[0] and not (tmp_path / "socket").exists()
        tool.process.send_signal(signal.SIGKILL)
        await_state(lab, "small", "running")
    with gdb(SMALL) as it:
        it.connect("small", "--port", lab.port)
        while not it.word("turns"):
            it("detach")
            it.connect("small", "--port", lab.port)
        assert "exited normally" in it("set var *(int *)&order = 1", "continue")


@long
@pytest.mark.machines(harness.QEMU_AMD)
def test_a_dump_that_fails_leaves_the_earlier_file(lab, tmp_path):
    core = tmp_path / "core"
    core.write_text("earlier")
    for words, text in [(("never", "-o", core), "has not run yet"),
                        (("nobody", "-o", core), "nobody"),
                        (("idle",), "usage: vm dump NAME -o FILE"),
                        (("idle", "-o", tmp_path), "must be an ordinary file"),
                        (("idle", "-o", tmp_path / "no" / "core"), "No such file"),
                        (("idle", "-o", core, "--arch", "arm"), "expected i386 or x86-64")]:
        assert text in lab.tally("vm", "dump", *words, status=harness.BAD_INPUT).errors
    done = subprocess.run(
        [harness.TALLY, "vm", "dump", "idle", "-o", core, "--port", lab.port], text=True,
        capture_output=True, timeout=harness.BOOT_SECONDS,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
    assert done.returncode == harness.MACHINE_FAILED and "File too large" in done.stderr
    assert list(tmp_path.iterdir()) == [core] and core.read_text() == "earlier"
    assert state(lab, "idle") == "running"
