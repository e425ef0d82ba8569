"""`-- PROGRAM`: a Linux guest that runs one program of this host."""
import pytest

import guests
import harness
from sessions import boot_and_stat, number

ROUNDS, STATUS = 5_000_000, 7


def test_only_a_static_programs_run_is_measured(machine):
    stat = boot_and_stat(machine, "-x,", "-e", "instructions:uG,instructions:kG",
                         "--append", guests.SHORTEST_BOOT, "--",
                         guests.FOLDER / "linux" / "countdown", ROUNDS, STATUS, status=STATUS,
                         seconds=harness.LINUX_SECONDS)
    assert stat.run.output == f"counted down from {ROUNDS}\n"
    assert "nothing went wrong\n" in stat.run.errors
    assert stat.counts["instructions:uG"] == pytest.approx(2 * ROUNDS, rel=0.01)
    # The kernel's boot takes hundreds of millions.
    assert 0 < stat.counts["instructions:kG"] < 2 * ROUNDS


@pytest.mark.machines(harness.QEMU_AMD)
def test_a_script_gets_its_libraries_files_and_arguments(machine, tmp_path):
    data, script = tmp_path / "every byte", tmp_path / "script"
    data.write_bytes(bytes(range(256)) * 4)
    script.write_text('#!/bin/sh\ncat "$1"\nprintf %s "$2"\nkill -SEGV $$\n')
    script.chmod(0o755)
    stat = boot_and_stat(machine, "--with", "cat", "--", script, data, "a \"b\" $c",
                         status=128 + 11, seconds=harness.LINUX_SECONDS)
    assert stat.run.output == data.read_bytes().decode("latin-1") + 'a "b" $c'
    assert "while the program ran" in stat.text


@pytest.mark.quick
@pytest.mark.parametrize("arguments, cause", [
    ("-- no-such-program", "cannot run no-such-program: it is not in PATH"),
    ("-- /etc/passwd", "Permission denied"),
    ("--with /none/such -- true", "cannot read /none/such"),
    ("no-such-program -l", "there is no configuration or program 'no-such-program'"),
    ("a.conf sleep 1", "either a.conf or a PROGRAM"),
    ("a.conf -- true", "either a.conf or a PROGRAM"),
    ("--writable /none/such -- true", "--writable /none/such: No such file"),
    ("--writable /proc -- true", "the guest has its own"),
    ("--writable /dev/null -- true", "no folder or regular file"),
    ("--env NO_SUCH_VARIABLE -- true", "no such variable is set"),
    ("--env =1 -- true", "expected NAME or NAME=VALUE"),
    ("--warmup 1 --kernel /bin/true", "--warmup needs -- PROGRAM"),
    ("--warmup 1 --regions -- true", "markers would count in its warm-up"),
])
def test_what_cannot_run_is_refused_before_booting(arguments, cause):
    assert cause in harness.tally("stat", *arguments.split()).ended_with(harness.BAD_INPUT).errors


@pytest.mark.parametrize("machine", [
    harness.QEMU_AMD, pytest.param(harness.BOCHS_INTEL, marks=pytest.mark.long)], indirect=True)
def test_a_program_that_works_and_sleeps_takes_next_to_no_exits(machine):
    cores = () if machine == harness.QEMU_AMD else ("--host-cores", 2)
    stat = boot_and_stat(machine, *cores, "--per-reason", "--append", guests.SHORTEST_BOOT, "--",
                         guests.FOLDER / "linux" / "naps", seconds=harness.LINUX_SECONDS)
    exits, cpuids = (number(stat.cells(title)[0]) for title in ("exits", "CPUID"))
    assert number(stat.cells("instructions")[0]) > 20_000_000
    assert exits - cpuids <= 20, stat
