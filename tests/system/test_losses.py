"""Nothing is lost in silence: not to a full disk, a signal, a restart or a lack of memory."""
import contextlib
import errno
import os
import pty
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

import guests
import harness
import perf
import sessions

BARE = guests.FOLDER / "bare.elf"
SMALL = guests.bare("cpuid", memory="2M")
NO_SPACE, TOO_LARGE = os.strerror(errno.ENOSPC), os.strerror(errno.EFBIG)
BUSY = ("--vm", "busy", "--symbols", BARE)

on_qemu = pytest.mark.machines(harness.QEMU_AMD)


def tally(*args, stdout=subprocess.DEVNULL, limits=(), **options):
    def set_limits():
        for limit, value in dict(limits).items():
            resource.setrlimit(limit, (value, value))

    done = subprocess.run([harness.TALLY, *map(str, args)], stdin=subprocess.DEVNULL, stdout=stdout,
                          stderr=subprocess.PIPE, text=True, preexec_fn=set_limits,
                          timeout=harness.BOOT_SECONDS, **options)
    return harness.Run(done.returncode, done.stdout or "", done.stderr)


def assert_lost(run, cause):
    assert run.ended_with(harness.MACHINE_FAILED).errors.count(cause) == 1, run.errors
    assert "  emulator: " not in run.errors


def into_full_disk(*args):
    with open("/dev/full", "w") as full:
        run = tally(*args, stdout=full)
    assert_lost(run, f"cannot write the output: {NO_SPACE}")
    return run


def await_that(condition):
    deadline = time.monotonic() + harness.BOOT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_grown(path, size):
    return path.exists() and path.stat().st_size > size


def children(process):
    return [int(pid) for pid in
            Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


@pytest.mark.quick
@pytest.mark.parametrize("args", [("--version",), ("stat", "--help"), ("list", "--cpu", "zen2"),
                                  ("check", *SMALL)])
def test_output_without_a_machine_is_not_lost_in_silence(args, tmp_path):
    into_full_disk(*args)
    with open(tmp_path / "limited", "w") as file:
        assert_lost(tally(*args, stdout=file, limits={resource.RLIMIT_FSIZE: 5}), TOO_LARGE)
    closed = subprocess.run(["sh", "-c", '"$@" >&-', "sh", harness.TALLY, *args],
                            capture_output=True, text=True)
    assert closed.returncode == harness.MACHINE_FAILED and "Bad file descriptor" in closed.stderr


@pytest.mark.quick
@pytest.mark.parametrize("form", [(), ("--single",)])
def test_an_image_that_does_not_fit_leaves_nothing_behind(form, tmp_path):
    run = tally("image", *SMALL, *form, "-o", tmp_path / "image",
                limits={resource.RLIMIT_FSIZE: 4096})
    assert TOO_LARGE in run.ended_with(harness.MACHINE_FAILED).errors
    assert not list(tmp_path.iterdir())


@pytest.mark.quick
def test_a_full_pipe_that_does_not_block_loses_nothing():
    whole = tally("stat", "--help", stdout=subprocess.PIPE).output.encode()
    reader, writer = os.pipe2(os.O_NONBLOCK)
    filling = b"x" * os.write(writer, b"x" * (1 << 20))
    with harness.started([harness.TALLY, "stat", "--help"], stdout=writer) as process:
        os.close(writer)
        await_that(lambda: Path(f"/proc/{process.pid}/stat").read_text().split()[2] in "SZ")
        os.set_blocking(reader, True)
        with open(reader, "rb") as pipe:
            assert pipe.read() == filling + whole
        assert process.wait() == harness.CLEAN


@pytest.mark.quick
@pytest.mark.parametrize("args, message", [
    (("--memory", "1G", "--host-memory", "512M"),
     "--host-memory 512M is too little for a guest with --memory 1024M"),
    (("--vcpus", "4", "--host-cores", "2"), "--host-cores 2 is too few: --vcpus asks for core 3"),
    (("--set", "cores=5", "--host-cores", "2"), "--set cores asks for core 5"),
    (("--set", "cores=1", "--deterministic"), "--set cores: with --deterministic"),
])
def test_a_machine_that_is_plainly_too_small_is_refused_by_its_option(args, message):
    assert message in tally("run", "--kernel", BARE, *args).ended_with(harness.BAD_INPUT).errors


@pytest.mark.quick
@pytest.mark.parametrize("home", [{}, {"HOME": ""}])
def test_without_home_the_lab_takes_the_accounts_folder_and_says_so(home):
    done = subprocess.run([harness.LAB, "setup", "qemu-amd"], capture_output=True, text=True,
                          env={"PATH": os.environ["PATH"], "TALLY_LAB": "no-such-setting", **home})
    assert re.match(r"lab: HOME is not set, so the cache is /.*/tallyvisor; TALLY_CACHE",
                    done.stderr)


@pytest.mark.long
@on_qemu
@pytest.mark.parametrize("command, args, message", [
    ("run", ("--memory", "200M", "--host-memory", "204M"), "raise --host-memory 204M"),
    ("stat", ("--memory", "200M", "--host-memory", "204M"), "raise --host-memory 204M"),
    ("stat", ("--memory", "2M", "--host-memory", "32M"), "--host-memory: qemu-amd needs at least"),
    ("run", ("--set", "counters=8"), "--set counters: core 0 cannot lend 8"),
    ("stat", ("--set", "serial=com2"), "--set serial = 0x2f8: no UART"),
])
def test_a_refusal_cites_the_option_and_not_a_file_that_was_made(machine, command, args, message):
    run = tally(command, "--machine", machine, "--kernel", BARE, *args, stdout=subprocess.PIPE)
    assert message in run.ended_with(harness.BAD_INPUT).errors
    assert "tally.conf" not in run.output + run.errors


@pytest.mark.long
@pytest.mark.parametrize("command", ["run", "stat"])
def test_an_emulator_without_memory_says_what_to_lower(machine, command):
    harness.lab("setup", machine)
    run = tally(command, "--machine", machine, *guests.bare("cpuid", memory="2G"),
                limits={resource.RLIMIT_AS: 1 << 30})
    assert re.search("the emulator ran out of memory; .* a smaller --memory",
                     run.ended_with(harness.MACHINE_FAILED).errors)


@pytest.mark.long
@on_qemu
class TestBootedMachine:
    @staticmethod
    def command(name, machine, *args):
        harness.lab("setup", machine)
        return name, "--machine", machine, *args, *guests.bare("flood=1 split=1000000", memory="2M")

    @pytest.mark.parametrize("name", ["run", "stat"])
    def test_a_killed_emulator_is_told_from_a_reset(self, machine, name):
        with harness.tally_session(*self.command(name, machine)) as tool:
            tool.expect(r"guest\| ")
            os.kill(children(tool.process)[-1], signal.SIGKILL)
            run = tool.finish().ended_with(harness.MACHINE_FAILED)
        assert re.search("the emulator was killed.* memory; its machine has", run.errors)

    def test_a_console_that_cannot_be_written_ends_the_run(self, machine):
        into_full_disk(*self.command("run", machine))
        run = into_full_disk(*self.command("stat", machine))
        assert "cover only the run until now" in run.errors

    def test_a_programs_output_that_cannot_be_written_ends_the_run(self, machine):
        run = into_full_disk("stat", "--machine", machine, "--", "echo", "hello")
        assert "instructions" in run.errors

    @pytest.mark.parametrize("name, number, result", [
        ("stat", signal.SIGTERM, "instructions"), ("trace", signal.SIGHUP, " exit: "),
        ("record", signal.SIGHUP, None), ("record", signal.SIGTERM, None)])
    def test_results_outlast_the_terminal_and_a_signal_to_every_process(self, machine, name, number,
                                                                        result, tmp_path):
        path = tmp_path / "results"
        ours, its = pty.openpty()
        with harness.started([harness.TALLY, *self.command(name, machine, "-o", path)], stdin=its,
                             stdout=its, stderr=its) as process:
            os.close(its)
            harness.Stream(ours, harness.BOOT_SECONDS).expect(r"guest\| .*\n")
            await_that(lambda: result or Path(f"{path}.partial").exists())
            os.close(ours)
            for pid in [*children(process), process.pid, process.pid]:
                os.kill(pid, number)
            assert process.wait(harness.BOOT_SECONDS) == 128 + number
        assert result in path.read_text() if result else perf.samples(path)
        assert list(tmp_path.iterdir()) == [path]


@pytest.mark.long
@on_qemu
class TestRunningMachine:
    @pytest.fixture(scope="class")
    def target(self, machine):
        with sessions.running(machine, guests.small("busy", "split=100000000", autostart="no"),
                              guests.small("brief", "flood=3", autostart="no"),
                              guests.small("rebooter", "split=20 reset", autostart="no",
                                           on_reboot="restart")) as running:
            yield running

    @staticmethod
    @contextlib.contextmanager
    def recording(target, path, *args):
        with target.with_vm("busy"), harness.tally_session("record", "--port", target.port, *BUSY,
                                                           "-o", path, *args) as tool:
            yield tool

    @pytest.mark.parametrize("args", [
        ("vm",), ("mpstat",), ("list", "--owners"), ("top", "-n", 1, "-d", 0.1),
        ("stat", "-o", "-", "--timeout", 0.1), ("stat", "-o", "-", "-I", 100),
        ("trace", "--timeout", 0.1), ("probe", "-e", 'BEGIN { printf("x\\n"); exit(); }')])
    def test_each_command_tells_of_a_full_disk(self, target, args):
        into_full_disk(*args, "--port", target.port)

    @pytest.mark.parametrize("args", [
        ("stat", "--timeout", 0.1), ("trace", "--timeout", 0.1), ("vm", "dump", "idle"),
        ("probe", "-e", 'BEGIN { printf("a few words\\n"); exit(); }')])
    def test_each_file_tells_of_a_limit_on_its_size(self, target, args, tmp_path):
        run = tally(*args, "--port", target.port, "-o", tmp_path / "results",
                    limits={resource.RLIMIT_FSIZE: 5})
        assert_lost(run, TOO_LARGE)
        assert str(tmp_path / "results") in run.errors

    def test_a_page_tells_of_its_file_and_of_what_it_leaves_out(self, target, tmp_path):
        target.count_run("brief")
        log = target.console.expect(r"(?s)brief: telem\.\d+>GUEST.*?>STATE.*?\n")[0]
        path = tmp_path / "ci.log"
        path.write_text("".join(f"job\t2026-01-02T03:04:05.6Z {line}\n"
                                for line in (log + log[:log.index(">STATE")]).splitlines()))
        run = tally("report", path).ended_with(harness.CLEAN)
        assert "The last report of vm brief is left out" in run.errors
        into_full_disk("report", path, "--stdio")
        assert_lost(tally("report", path, limits={resource.RLIMIT_FSIZE: 5}), TOO_LARGE)

    def test_a_reader_that_has_left_needs_no_words(self, target):
        with harness.tally_session("stat", "-o", "-", "-I", 100, "--port", target.port) as tool:
            tool.expect("instructions")
            tool.process.stdout.close()
            assert tool.process.wait(harness.BOOT_SECONDS) == 128 + signal.SIGPIPE
            assert b"cannot write" not in os.pread(tool.errors.fileno(), 1 << 20, 0)

    def test_a_killed_recording_can_be_read_and_is_never_overwritten(self, target, tmp_path):
        path, partial = tmp_path / "perf.data", tmp_path / "perf.data.partial"
        path.write_text("earlier")
        with self.recording(target, path, "-g", "-F", 200) as tool:
            tool.await_error(f"if tally is killed, 'perf report -i {partial}' reads")
            tool.process.kill()
        assert path.read_text() == "earlier" and set(tmp_path.iterdir()) == {path, partial}
        assert "sixty" in {row.name for row in perf.report(partial)[0]}
        assert "sixty" in harness.tally("report", "--stdio", partial).ended_with(0).output
        assert f"'tally report {partial}' reads it" in harness.tally("report", path).errors

        killed = partial.read_bytes()
        with self.recording(target, path) as tool:
            tool.await_error(f"{partial} is left from a recording that did not end")
            tool.interrupt()
        assert perf.samples(path) and partial.read_bytes() == killed
        assert Path(f"{path}.old").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 3

    def test_a_recording_that_outgrows_its_room_keeps_its_start(self, target, tmp_path):
        path, partial = tmp_path / "perf.data", tmp_path / "perf.data.partial"
        path.write_text("earlier")
        with self.recording(target, path) as tool:
            await_that(lambda: has_grown(partial, 0))
            resource.prlimit(tool.process.pid, resource.RLIMIT_FSIZE,
                             (partial.stat().st_size + 4096,) * 2)
            run = tool.finish()
        assert_lost(run, f"cannot write {path}: {TOO_LARGE}")
        assert f"the first {len(perf.samples(partial))} samples are kept" in run.errors
        assert path.read_text() == "earlier"

    def test_memory_does_not_grow_with_a_recording(self, target, tmp_path):
        """In memory, a sample would take more room than it does in the file."""
        path, step = tmp_path / "perf.data", 1 << 20

        def peak_at(size):
            await_that(lambda: has_grown(Path(f"{path}.partial"), size))
            status = Path(f"/proc/{tool.process.pid}/status").read_text()
            return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10

        with self.recording(target, path, "-g", "-c", 1) as tool:
            early, late = peak_at(step), peak_at(4 * step)
            run = tool.interrupt()
        assert late - early < 3 * step, run.errors

    def test_stat_says_that_its_guest_has_rebooted_also_in_its_file(self, target, tmp_path):
        with harness.tally_session("stat", "--vm", "rebooter", "--port", target.port,
                                   "-o", tmp_path / "counts") as tool:
            tool.await_error("waiting for the VM")
            with target.with_vm("rebooter"):
                tool.await_error("warning: vm rebooter has restarted, so the results cover")
                tool.interrupt()
        assert "Warning: vm rebooter has restarted" in (tmp_path / "counts").read_text()

    def test_only_a_restart_that_stat_has_not_asked_for_is_told(self, target):
        assert "restarted" not in repr(target.stat("--vm", "brief", "-r", 3))
        with harness.tally_session("stat", "--vm", "busy", "--port", target.port) as tool:
            tool.await_error("waiting for the VM")
            with target.with_vm("busy"):
                target.tally("vm", "restart", "busy")
                run = tool.interrupt()
        assert "vm busy has restarted, so the results cover 2 of its runs" in run.errors

    @pytest.mark.parametrize("args", [("record",), ("trace", "--count")])
    def test_record_and_trace_tell_of_a_restart_too(self, target, tmp_path, args):
        with harness.tally_session(*args, "--vm", "busy", "--port", target.port,
                                   "-o", tmp_path / "results") as tool:
            tool.await_error("waiting for the VM")
            with target.with_vm("busy"):
                target.tally("vm", "restart", "busy")
                run = tool.interrupt()
        assert "vm busy has restarted, so the results cover 2 of its runs" in run.errors

    def test_a_commands_output_stays_out_of_a_piped_recording(self, target, tmp_path):
        with open(tmp_path / "piped", "wb") as piped:
            run = tally("record", "-o-", "--vm=idle", "--port", target.port, "echo", "chatter",
                        stdout=piped).ended_with(harness.CLEAN)
        assert "chatter" in run.errors
        assert (tmp_path / "piped").read_bytes().startswith(b"PERFILE2")

    def test_a_command_inherits_the_users_descriptors_and_none_of_ours(self, target, tmp_path):
        with open(tmp_path / "given", "w") as given:
            run = tally("stat", "--vm=idle", "--port", target.port, "-o", tmp_path / "counts",
                        "sh", "-c", "ls /proc/$$/fd; true", stdout=subprocess.PIPE,
                        pass_fds=[given.fileno()]).ended_with(harness.CLEAN)
            assert set(map(int, run.output.split())) == {0, 1, 2, given.fileno()}
