"""libtally, its Python package, their examples and `tally list`."""
import ctypes
import os
import re
import subprocess
import sys

import pytest

import guests
import harness
import wire
from wire import EXACT, TRUTH, run_guest, tally, values


def run_example(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=harness.LINUX_SECONDS,
                          env={**os.environ, "PYTHONPATH": str(wire.PACKAGE_FOLDER)})


def test_the_c_example_counts_a_run(machine, tmp_path):
    with wire.booted(machine, tmp_path) as (_, port):
        counted = run_example(harness.BUILD / "examples" / "count", port, "guest", EXACT)
        refused = run_example(harness.BUILD / "examples" / "count", port, "web")
    found = re.findall(r"(\w+): guest (\d+), host [1-9]\d*, counted 100%", counted.stdout)
    assert {name: int(count) for name, count in found} == TRUTH, counted.stderr
    assert refused.returncode == harness.BAD_INPUT
    assert refused.stderr == "count: there is no vm 'web'; the target has guest\n"


def test_the_python_example_boots_and_counts(machine):
    harness.lab("setup", machine)
    done = run_example(sys.executable, wire.SOURCE / "tools" / "examples" / "exits.py",
                       *wire.GUEST.args[1:4], "--machine", machine)
    assert f"guest: {TRUTH['instructions']} instructions" in done.stdout, done.stderr
    assert re.search(r"^CPUID: 80 exits, [1-9]\d* cycles", done.stdout, re.MULTILINE)


@pytest.mark.long
@pytest.mark.machines(harness.BOCHS_INTEL)
def test_the_c_example_profiles_a_program(machine):
    """QEMU's samples are throttled by real time, so there the last period may have any length."""
    harness.lab("setup", machine)
    done = run_example(harness.BUILD / "examples" / "profile", machine,
                       guests.FOLDER / "linux" / "countdown", "5000000", "7")
    assert done.returncode == 7, done.stderr
    assert done.stdout.startswith("counted down from 5000000\n")
    # The loop's two instructions are all but a few thousand of ten million.
    hot = [int(count) for count in re.findall(r"^0x\w+: (\d+) instr", done.stdout, re.MULTILINE)]
    assert len(hot) <= 2 and sum(hot) == pytest.approx(10_000_000, rel=0.03)


def test_a_counter_from_opening_to_closing(machine, tmp_path):
    with wire.booted(machine, tmp_path) as (target, _):
        assert target.info.vendor == ("Intel" if machine == harness.BOCHS_INTEL else "AMD")
        assert target.vms()["guest"].starts == 0
        counter = target.counter(TRUTH, vm="guest", cores=[0], exit_times=True)
        gated = target.counter("instructions:G", gated=True)
        counter.start()
        gated.start()
        target.start_vms()
        target.wait_for_vm(timeout=harness.BOOT_SECONDS)
        assert target.vms()["guest"].outcome == "finished"
        first = counter.read(exit_times=True)
        assert values(first.guest) == TRUTH
        assert gated.events[0].gated and not counter.events[0].gated
        assert gated.read().guest["instructions:G"].value == TRUTH["instructions"]
        assert gated.read().host["instructions:G"].value is None

        counter.stop()
        run_guest(target)
        counter.start()
        run_guest(target)
        between = counter.read(exit_times=True).since(first)
        assert values(between.guest) == TRUTH
        correction = between.vcpus[0].correction
        assert correction.bounds == dict.fromkeys(TRUTH, 0)
        assert correction.raw_guest_tsc > between.vcpus[0].guest_tsc
        cpuid = between.vcpus[0].reasons["CPUID"]
        assert sum(cpuid.times.values()) == cpuid.exits >= wire.GUEST.runs["cpuid"]
        assert 1 <= cpuid.tsc / sum(time * exits for time, exits in cpuid.times.items()) < 1.07

        for mistake, message in [
                (lambda: target.counter("cylces"), "did you mean cycles"),
                (lambda: target.counter(cores=[2]), "there is no core 2"),
                (lambda: target.counter(cores=[-1]), "cannot be -1"),
                (lambda: target.counter().read(), "has not been started"),
                (lambda: counter.attach_vm("guest"), "once it has been started"),
                (lambda: gated.read().since(first), "not of one counter"),
                (lambda: target.command("vm stop guest"), "^vm guest is not running$"),
                (lambda: target.command("x" * 1000), "longer than any command"),
                (target.counter("{r01c2,r02c2,r03c2,r04c2,r05c2,r06c2,r07c2}").start, "together")]:
            with pytest.raises(tally.BadInput, match=message):
                mistake()
        if machine == harness.BOCHS_INTEL:
            with pytest.raises(tally.BadInput, match="event 'r01b7': .* extra register"):
                target.counter("cycles,r01b7").start()
    with pytest.raises(tally.BadInput, match="closed"):
        counter.read()


@pytest.mark.parametrize("options, message", [
    ({}, "either a configuration or a kernel"),
    ({"kernel": wire.GUEST.args[1], "machine": "vax"}, "expected one of auto, kvm"),
    ({"kernel": wire.GUEST.args[1], "memory": 512}, "in bytes"),
    ({"kernel": wire.GUEST.args[1], "memory": 1 << 20}, "^memory"),
    ({"kernel": wire.GUEST.args[1], "settings": {"intervall": 1}}, "intervall"),
])
def test_a_bad_boot_is_refused(options, message):
    with pytest.raises(tally.BadInput, match=message):
        tally.boot(**options)


def test_python_lays_structures_out_as_the_header_does():
    checks = [f"#include <tally/{path.name}>" for path in wire.SOURCE.glob("include/tally/*.h")]
    checks += [f"_Static_assert(TALLY_{name} == {number}, \"\");"
               for name, number in vars(tally._native).items() if isinstance(number, int)]
    checks += [f"_Static_assert(TALLY_IN_{place.name} == {place}, \"\");" for place in tally.Place]
    for name, kind in vars(tally._native).items():
        if isinstance(kind, type) and ctypes.Structure in kind.__bases__:
            struct = "struct tally" + re.sub("(?=[A-Z])", "_", name).lower()
            checks.append(f"_Static_assert(sizeof({struct}) == {ctypes.sizeof(kind)}, \"\");")
            checks += [f"_Static_assert(offsetof({struct}, {field}) == "
                       f"{getattr(kind, field).offset}, \"\");" for field, _ in kind._fields_]
    assert len(checks) > 180
    subprocess.run(["gcc", "-fsyntax-only", "-I", wire.SOURCE / "include", "-x", "c", "-"],
                   input="\n".join(checks), text=True, check=True)


@pytest.mark.parametrize("args, shown, hidden", [
    (["--cpu", "hsw", "tlb_flush"], r"TLB_FLUSH +TLB flushes\n.*\n +:STLB_ANY +r20bd +\w",
     "cycles  "),
    (["--cpu", "HSW", "flush:stlb"], r":STLB_ANY(?s:.*):u +in user mode(?s:.*):c=N", "DTLB_THREAD"),
    (["--cpu", "skl", "--details", "frontend_retired"],
     r":DSB_MISS .*\n +cpu/event=0xc6,umask=0x1,config1=0x11/", "refused"),
    (["--cpu", "skl", "load_latency"], r"\[refused: load latency is counted only", "r01cd"),
    (["--cpu", "glm", "div_busy"], r":IDIV +r01cd", "load latency"),
    (["--cpu", "knm", "div_busy"], r":ALL +r01cd", "load latency"),
    (["--cpu", "hsw", "--unit", "CPU_Core", "^cycles$"], r"cycles +r003c", "instructions"),
    (["--cpu", "zen2"], r"cache-misses +r4843 .*\[counts demand data fills", "r003c"),
    (["--cpu", "zen2", "llc"], r"LLC-load-misses .*\[unavailable: ", "r412e"),
    (["--machine", "bochs-intel", "llc-load-m"], r"LLC-load-misses +r412e .*\[counts misses of all",
     "unavailable"),
    (["--machine", "bochs-intel", "^cycles$"], r"cycles +r003c", "Events of"),
])
def test_list_needs_no_machine(args, shown, hidden):
    output = harness.tally("list", *args).ended_with(harness.CLEAN).output
    assert re.search(shown, output) and hidden not in output


@pytest.mark.parametrize("args, message", [
    (["--cpu", "vax"], ", hsw, "),
    (["--cpu", "hsw", "("], "not a regular expression"),
    (["--cpu", "hsw", "nothing_like_it"], "no event's name matches"),
    (["--owners", "--cpu", "hsw"], "makes no use of"),
])
def test_list_explains_mistakes(args, message):
    assert message in harness.tally("list", *args).ended_with(harness.BAD_INPUT).errors
