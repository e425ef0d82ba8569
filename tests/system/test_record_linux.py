"""tally record of Linux: its processes, whole call chains and names, as stock perf reads them."""
import collections
import re
import shutil
import subprocess
import tarfile
import tempfile
import types
from pathlib import Path

import pytest

import guests
import harness
import perf

BUSY = guests.FOLDER / "linux" / "busy"
DYNAMIC_BUSY, WORKERS = guests.FOLDER / "dynamic-busy", guests.FOLDER / "workers"
SAMPLING = "-e", "instructions:G", "-c", "100003"
IN_GETPPID = "__task_pid_nr_ns"
HAND = r"hand\x1b[2J"
IDS_PER_VM = 10_000_000


def new_folder():
    return Path(tempfile.mkdtemp(dir=harness.scratch_folder().name))


@harness.shared
def record(*args, status=harness.CLEAN):
    path = new_folder() / "perf.data"
    run = harness.tally("record", "-o", path, *SAMPLING, *args, seconds=harness.LINUX_SECONDS)
    text = run.ended_with(status).errors + run.output
    return types.SimpleNamespace(path=path, text=text, samples=perf.samples(path, "--no-inline"))


def record_workers(machine, *args, append=guests.SHORTEST_BOOT):
    harness.lab("setup", machine)
    made = record("--machine", machine, "-v", "--append", append, *args,
                  "--", "sh", "-c", f"{WORKERS} {DYNAMIC_BUSY}; true")
    made.workers, made.child = map(int, re.search(r"workers=(\d+) child=(\d+)", made.text).groups())
    return made


def usual(machine):
    return record_workers(machine, "-g", "--per-process")


def within(made, function):
    found = [sample for sample in made.samples if sample.names[0] == function]
    assert found, function
    return found


def usual_chain(made, function):
    """Without the C library, whose inner names depend on whether its debugging file is there."""
    chains = collections.Counter(
        tuple(name for name, file in zip(sample.names, sample.files) if file != "libc.so.6")
        for sample in within(made, function))
    return chains.most_common(1)[0][0]


def files_by_name(made):
    return {sample.names[0]: sample.files[0] for sample in made.samples}


def whole_share(samples):
    """Of the samples that are neither in exec, in the dynamic loader's start, nor in exit."""
    inside = [sample for sample in samples if not any(
        re.match("__x64_sys_ex(ecve|it)|_dl_start", name) for name in sample.names)]
    assert len(inside) > 100
    return sum(any(name.startswith("__libc_start_main") for name in sample.names[-2:])
               for sample in inside) / len(inside)


def check_tasks(made):
    def who(function):
        return {(sample.command, sample.pid, sample.pid == sample.tid)
                for sample in within(made, function)}

    assert who("compare") == {("workers", made.workers, True)}
    assert who("shop::Lathe<int>::turn") == {(HAND, made.workers, False)}
    assert who("own_work") == {("dynamic-busy", made.child, True)}


def check_chains(made):
    assert usual_chain(made, "compare") == ("compare", "main", "_start")
    assert usual_chain(made, "on_signal") == ("on_signal", "main", "_start")
    assert usual_chain(made, "shop::Lathe<int>::turn")[1:] == ("in_thread",)
    assert usual_chain(made, "made code") == ("made code", "run_made_code", "main", "_start")
    through_kernel = next(sample.names for sample in within(made, IN_GETPPID)
                          if sample.pid == made.workers)
    assert re.search("getppid .*do_syscall_64 entry_SYSCALL_64.* .*getppid call_kernel main ",
                     " ".join(through_kernel))
    assert whole_share([sample for sample in made.samples if sample.tid == made.workers]) > 0.95


def test_samples_have_their_pid_tid_and_command(machine):
    check_tasks(usual(machine))
    assert "--per-process" not in usual(machine).text


def test_chains_are_whole_without_frame_pointers(machine):
    check_chains(usual(machine))
    assert "as with --call-graph dwarf" in usual(machine).text


def test_programs_libraries_the_vdso_jit_code_and_the_kernel_have_names(machine):
    made = usual(machine)
    files = files_by_name(made)
    assert files["own_work"] == DYNAMIC_BUSY.name
    assert {file for name, file in files.items() if "rand48" in name} == {"libc.so.6"}
    assert files[IN_GETPPID] == harness.fetch("kernel-cloud").name
    assert files["made code"] == f"perf-{made.workers}.map"
    assert [name for name, file in files.items() if file == "[vdso]" and "time" in name]
    assert sum(sample.names[0] == perf.UNKNOWN for sample in made.samples) < len(made.samples) / 50
    assert "start_kernel" not in files


def test_inlined_code_has_its_name_and_perf_has_its_lines_and_annotates(machine):
    """perf 6.1 adds inlined functions only to the chains that it unwinds itself."""
    made = usual(machine)
    table = harness.tally("report", made.path, "--stdio").ended_with(harness.CLEAN).output
    assert re.search(r"workers\.cc:\d+ +count_up \(inlined\)", table)
    assert not re.search(r"workers +- +_init\n", table)  # which lies just before the PLT
    assert "workers.cc:19" in perf.run(made.path, "script", "-G", "-F", "ip,sym,srcline",
                                       "--symbols", "compare")
    assert re.search(r"\d\.\d\d :.*\(%rsp\)", perf.run(made.path, "annotate", "--stdio", "compare"))


def test_perf_archive_takes_the_files(machine):
    path = usual(machine).path
    subprocess.run(["perf", "archive", path.name], cwd=path.parent, check=True, capture_output=True)
    with tarfile.open(f"{path}.tar.bz2") as archive:
        files = [archive.extractfile(entry).read() for entry in archive if entry.isfile()]
    assert WORKERS.read_bytes() in files
    assert any(b"\0" + IN_GETPPID.encode() + b"\0" in file for file in files)


@pytest.mark.long
def test_linux_6_12_with_two_vcpus_and_page_table_isolation(machine):
    made = record_workers(machine, "-g", "--per-process", "--vcpus", "2", "--kernel",
                          harness.fetch("kernel-6.12"), append=f"{guests.SHORT_BOOT} pti=on")
    check_tasks(made)
    check_chains(made)
    assert {sample.core for sample in made.samples} == {0, 1}


@pytest.mark.long
def test_a_name_chooses_a_process_and_its_children_and_fp_follows_frame_pointers(machine):
    made = record_workers(machine, "--call-graph", "fp", "-p", "workers")
    assert {sample.pid for sample in made.samples} == {made.workers, made.child}
    assert {sample.command for sample in made.samples} == {"guest"}
    assert "with --per-process" in made.text
    assert usual_chain(made, "own_work")[:2] == ("own_work", "main")
    assert "main" not in usual_chain(made, "compare")


@pytest.mark.long
def test_a_kernel_that_has_moved_itself_and_a_program_in_its_initrd_have_names(machine):
    """The kernel says where it lies when it panics, at the end of its init."""
    harness.lab("setup", machine)
    initrd = guests.initramfs({"init": BUSY.read_bytes()})
    append = f"console=ttyS0 loglevel=1 panic=-1 {guests.SHORTEST_BOOT}"
    made = record("--machine", machine, *guests.linux(initrd, append), "--memory", "128M",
                  status=harness.GUEST_FAILED)
    assert re.search("Kernel Offset: 0x", made.text)
    crossed = int(re.search(r"(\d+) bytes crossed", made.text)[1])
    assert crossed / len(made.samples) < 10  # with the code of hundreds of pages
    files = files_by_name(made)
    assert {"entry_SYSCALL_64_after_hwframe", IN_GETPPID} <= set(files)
    assert "kernel-init" in files.values()
    assert {sample.pid for sample in within(made, "own_work")} == {1}


@pytest.mark.long
def test_guests_that_were_running_already_are_kept_apart(machine):
    initrd = guests.shell_initramfs("while true; do echo round; /busy; done",
                                    {"busy": BUSY.read_bytes()})
    linux = guests.linux(initrd, f"console=ttyS0 quiet {guests.SHORTEST_BOOT}")
    conf = guests.configuration(guests.section("one", linux, memory="128M", cores=0),
                                guests.section("two", linux, memory="128M", cores=1))
    symfs, port, path = new_folder(), f"unix:{new_folder()}/port", new_folder() / "perf.data"
    shutil.copy(BUSY, symfs / "renamed")
    with harness.session(machine, conf, "--listen", port, *guests.ONLY_FINAL_REPORT,
                         seconds=harness.LINUX_SECONDS) as session:
        session.await_all(r"one *\| round", r"two *\| round")
        with harness.tally_session("record", "-o", path, *SAMPLING, "--port", port, "--per-process",
                                   "-g", "-v", "--symfs", symfs, "--symbols",
                                   harness.fetch("kernel-cloud"),
                                   seconds=harness.LINUX_SECONDS) as tool:
            tool.await_error("as with --call-graph dwarf")
            session.command("mpstat", "elapsed")
            for vm in ("one", "two") * 2:
                session.expect(rf"{vm} *\| round")
            tool.interrupt()
    made = types.SimpleNamespace(samples=perf.samples(path, "--no-inline"))
    assert {(sample.command, sample.pid // IDS_PER_VM) for sample in within(made, "own_work")} == {
        ("one/busy", 0), ("two/busy", 1)}
    assert whole_share([sample for sample in made.samples if "/busy" in sample.command]) > 0.95
