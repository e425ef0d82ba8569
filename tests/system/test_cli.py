"""The tally command, without a boot. Where a machine is needed, a script plays its part."""

import os
import pty
import select
import shutil
import signal
import struct
import subprocess
import termios
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick

BUILD = Path(os.environ.get("TALLY_BUILD", Path(__file__).parents[2] / "build")).resolve()
PATIENCE = 60
STOP = b"\x1d\x15vm stop --all\r"

# Stands in for the lab. It keeps what it was given, then runs the test's scene.
LAB = '''#!/usr/bin/python3
import os, pathlib, shutil, socket, sys, time
if sys.argv[1] == "setup":
    sys.exit()
def option(name):
    return sys.argv[sys.argv.index(name) + 1]
def connect():
    return socket.create_connection(("127.0.0.1", int(option("--serial-port"))))
def say(*lines):
    serial.sendall("".join(line + "\\r\\n" for line in lines).encode())
def expect(wanted):
    got = b""
    while len(got) < len(wanted):
        got += serial.recv(1) or sys.exit()
    assert got == wanted, got
def start():
    serial.sendall(b"\\x1b[2JBdsDxe: starting\\r\\n\\x1b[01;01H")
    say("tally: AMD SVM, 1 core, 6 counters of 48 bits", "tally: vm guest started")
def stop(state):
    say("guest: telem.0>STATE:0:0:VM = " + state, "tally: all VMs have stopped")
pathlib.Path("pid").write_text(str(os.getpid()))
pathlib.Path("arguments").write_text(" ".join(sys.argv[1:]))
if "keep_disk" in os.environ:
    shutil.copy(option("--disk"), "kept.img")
print("emulator chatter", file=sys.stderr, flush=True)
if "refuse" in os.environ:
    sys.exit(int(os.environ["refuse"]))
serial = connect()
exec(os.environ["scene"])
time.sleep(600)
'''


def multiboot_kernel():
    magic, flags, base = 0x1BADB002, 1 << 16, 1 << 20
    header = struct.pack("<8I", magic, flags, -(magic + flags) % 2**32, base, base, 0, 0, base + 32)
    return header + b"\xf4"


class Desk:
    """A folder with a kernel, and a copy of tally whose lab is the script above."""

    def __init__(self, path):
        self.path = path
        self.started = []
        (path / "home/lab").mkdir(parents=True)
        (path / "tmp").mkdir()
        shutil.copy(BUILD / "tally", path / "home")
        (path / "home/tally.efi").write_bytes(b"hypervisor")
        (path / "home/lab/lab").write_text(LAB)
        (path / "home/lab/lab").chmod(0o755)
        (path / "k").write_bytes(multiboot_kernel())

    def start(self, *arguments, env=(), **streams):
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [self.path / "home/tally", *arguments], cwd=self.path, bufsize=0,
            env={**os.environ, "TMPDIR": str(self.path / "tmp"), **dict(env)},
            **{"stdin": pipe, "stdout": pipe, "stderr": pipe, **streams})
        self.started.append(process)
        return process

    def tally(self, *arguments, env=()):
        return finish(self.start(*arguments, env=env))

    def play(self, scene, *arguments, **streams):
        return self.start("run", "--machine", "qemu-amd", "--kernel", "k", *arguments,
                          env={"scene": scene}, **streams)

    def on_disk(self, name):
        return subprocess.check_output(["mtype", "-i", "kept.img", f"::/EFI/BOOT/{name}"],
                                       cwd=self.path)

    def is_tidy(self):
        command = Path("/proc", (self.path / "pid").read_text(), "cmdline")
        try:
            alive = bool(command.read_bytes())
        except OSError:
            alive = False
        return not alive and not list((self.path / "tmp").iterdir())


@pytest.fixture
def desk(tmp_path):
    made = Desk(tmp_path)
    yield made
    for process in made.started:
        process.kill()
        process.wait()


def finish(process, typed=None):
    out, err = process.communicate(typed, timeout=PATIENCE)
    return process.returncode, (out or b"").decode(), err.decode()


def read_until(process, wanted):
    seen = b""
    while not seen.endswith(wanted):
        assert select.select([process.stdout], [], [], PATIENCE)[0], seen
        byte = process.stdout.read(1)
        assert byte, seen
        seen += byte


@pytest.mark.parametrize("arguments, text", [
    ("--version", "tally 0."), ("--help", "check"), ("run --help", "--host-memory SIZE"),
    ("check -h", "--set KEY=VALUE"),
])
def test_help(desk, arguments, text):
    status, out, err = desk.tally(*arguments.split())
    assert (status, err) == (0, "")
    assert text in out


@pytest.mark.parametrize("arguments, cause", [
    ("walk", "unknown command 'walk'"),
    ("run", "give a FILE.conf or a --kernel"),
    ("run --colour", "unknown option '--colour'"),
    ("run -xy", "unknown option '-x'"),
    ("run --kernel", "a value must follow '--kernel'"),
    ("run a.conf b.conf", "unexpected argument 'b.conf'"),
    ("run a.conf --memory 1G", "either a.conf or --memory"),
    ("run a.conf", "cannot read a.conf: No such file"),
    ("check tmp", "cannot read tmp: Is a directory"),
    ("check /dev/zero", "larger than the limit"),
    ("run --kernel none", "--kernel: cannot read none: No such file"),
    ("run --kernel \x1b[2J", "cannot read \\x1b[2J"),
    ("run --kernel k --initrd /dev/null", "--initrd: cannot read /dev/null: Not a regular"),
    ("run --kernel k --append a\nb", "--append: the text has a line break"),
    ("run --kernel k --memory 64", "--memory 64: expected a size with its unit"),
    ("run --kernel k --vcpus 0", "from 1 to 254"),
    ("run --kernel k --machine vax", "qemu-amd, bochs-intel"),
    ("run --kernel k --timeout -1", "expected a number of seconds"),
    ("run --kernel k --set interval", "expected KEY=VALUE"),
    ("run --kernel k --set intervall=1s", "the nearest is 'interval'"),
    ("run --kernel k --vcpus 2 --deterministic", "--vcpus: with --deterministic"),
    ("run --kernel k --machine kvm --deterministic", "needs an emulator"),
])
def test_bad_usage_gets_one_line(desk, arguments, cause):
    status, out, err = desk.tally(*arguments.split(" "))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("lines, start", [
    ("kernel = k\nmemroy = 1G", "a.conf:3: unknown key 'memroy'"),
    ("\nkernel = none", "a.conf:3: cannot read none"),
    ("\nkernel = a.conf", "a.conf:3: a.conf"),
    ("kernel = k\ndisk = fifo", "a.conf:3: cannot read fifo: Not a regular file"),
    ("kernel = k\ndisk = empty", "a.conf:3: the disk image is empty"),
    ("kernel = k\ndisk = huge", "a.conf:3: cannot read huge: A file on the boot disk must be"),
    ("kernel = k\nmemory = 2M\ninitrd = large", "a.conf:3: "),
])
def test_faults_cite_the_line(desk, command, lines, start):
    (desk.path / "a.conf").write_text("[vm a]\n" + lines)
    os.mkfifo(desk.path / "fifo")
    for name, size in ("empty", 0), ("large", 4 << 20), ("huge", 4 << 30):
        with open(desk.path / name, "wb") as file:
            file.truncate(size)
    status, out, err = desk.tally(command, "a.conf")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(start)


def test_check_prints_a_file_that_means_the_same(desk):
    append = """ a="b # c" 'd' ;\\\u00a0"""
    status, out, _ = desk.tally("check", "--kernel", "k", "--append", append, "--vcpus", "3",
                                "--memory", "1 GiB", "--set", "Interval=0.25s")
    assert status == 0
    assert {"interval = 250ms", "memory = 1024M", "cores = 0,1,2"} <= set(out.splitlines())
    assert """append = " a=""b # c"" 'd' ;\\\u00a0"\n""" in out
    (desk.path / "a.conf").write_text(out)
    assert desk.tally("check", "a.conf") == (0, out, "")


def test_the_boot_disk_takes_any_path_and_keeps_line_numbers(desk):
    odd = desk.path / "a: \u00e9*@@1"
    odd.mkdir()
    (odd / "-i").write_bytes(bytes(range(256)) * 4096)
    (odd / "a.conf").write_text(f"[hypervisor]\r\nbaud=9600\r\n[vm con]\r\n#\r\nkernel=..\\k\r\n"
                                f"disk={odd}/-i\r\n\r\ncores=2\r\ninitrd=-i\r\n"
                                "[vm b]\r\nkernel=../k\r\n")
    status, _, err = desk.tally("run", odd / "a.conf", "--machine", "bochs-amd", "--set",
                                "baud=300", env={"scene": "start(); stop('finished: x')",
                                                 "keep_disk": ""})
    assert status == 0, err
    lines = desk.on_disk("tally.conf").decode().split("\n")
    assert (lines[2], lines[7]) == ("[vm con]", "cores = 2")
    assert "baud = 300" in lines and lines[10] == lines[4]
    assert desk.on_disk(lines[4].removeprefix("kernel = ")) == multiboot_kernel()
    assert desk.on_disk(lines[5].removeprefix("disk = ")) == (odd / "-i").read_bytes()
    assert desk.on_disk("BOOTX64.EFI") == b"hypervisor"
    assert "--cores 3 " in (desk.path / "arguments").read_text()


def test_output_is_the_console_alone(desk):
    status, out, err = finish(desk.play("start(); say('guest| hi'); stop('finished: power-off')"))
    assert status == 0
    assert out == ("tally: AMD SVM, 1 core, 6 counters of 48 bits\ntally: vm guest started\n"
                   "guest| hi\nguest: telem.0>STATE:0:0:VM = finished: power-off\n"
                   "tally: all VMs have stopped\n")
    assert err.count("\n") == 1 and "lab's model" in err
    assert desk.is_tidy()


@pytest.mark.parametrize("scene, wanted, cause", [
    ("start(); stop('failed: triple fault')", 1, ""),
    ("start(); say('guest| tally: fatal: x', 'guest| guest: telem.0>STATE:0:0:VM = failed: x');"
     "stop('finished: x')", 0, ""),
    ("say('tally: error: tally.conf:6: no core 1')", 2, "no core 1"),
    ("say('tally: fatal: no SVM')", 3, "no SVM"),
    ("start(); say('tally: panic: oops', 'tally: backtrace: 0x10')", 3, "oops"),
    ("start(); sys.exit()", 3, "emulator: emulator chatter"),
    ("say('\\x1b[1mNo boot device'); sys.exit()", 3, "firmware: No boot device\n"),
    ("start(); say('tally: rebooting'); sys.exit()", 0, ""),
])
def test_exit_status(desk, scene, wanted, cause):
    status, _, err = finish(desk.play(scene))
    assert status == wanted
    assert cause in err
    assert desk.is_tidy()


@pytest.mark.parametrize("lab_status, wanted", [("1", 3), ("2", 2)])
def test_a_machine_that_does_not_start(desk, lab_status, wanted):
    status, _, err = desk.tally("run", "--kernel", "k", env={"refuse": lab_status})
    assert status == wanted
    assert "using machine" in err and "emulator chatter" in err
    assert desk.is_tidy()


def test_a_backtrace_is_symbolised(desk):
    shutil.copy(BUILD / "tally", desk.path / "home/tally.so")
    symbols = subprocess.check_output(["nm", BUILD / "tally"], text=True).splitlines()
    address = next(line[:16] for line in symbols if line.endswith(" console_state_update"))
    _, _, err = finish(desk.play(f"say('tally: panic: x', 'tally: backtrace: 0x{address} 0x1')"))
    assert " in console_state_update at " in err and "libtally/console_state.c:" in err
    assert "#1  0x000001 in ??" in err


def test_timeout_gets_the_final_report(desk):
    process = desk.play(f"start(); expect({STOP}); stop('stopped: on request')", "--timeout", "2")
    status, out, _ = finish(process)
    assert status == 124
    assert out.endswith("on request\ntally: all VMs have stopped\n")
    assert desk.is_tidy()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gets_the_final_report(desk, number):
    process = desk.play(f"start(); expect({STOP}); stop('stopped: on request')")
    read_until(process, b"started\n")
    process.send_signal(number)
    status, out, _ = finish(process)
    assert status == 128 + number
    assert out.endswith("on request\ntally: all VMs have stopped\n")
    assert desk.is_tidy()


def test_nothing_outlives_a_killed_tally(desk):
    process = desk.play("start()")
    read_until(process, b"started\n")
    assert not desk.is_tidy()
    process.kill()
    deadline = time.monotonic() + PATIENCE
    while not desk.is_tidy():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_closed_pipe_ends_the_run(desk):
    process = desk.play("start()\nwhile True: say('guest| y')")
    read_until(process, b"y\n")
    process.stdout.close()
    assert process.wait(PATIENCE) == 128 + signal.SIGPIPE
    assert desk.is_tidy()


def test_a_prompt_shows_and_the_machine_stays_after_a_requested_stop(desk):
    process = desk.play("start(); serial.sendall(b'login: '); expect(b'\\x03' * 9000); say('');"
                        "stop('stopped: on request'); expect(b'go'); say('still here')")
    read_until(process, b"login: ")
    process.stdin.write(b"\x03" * 9000)
    read_until(process, b"all VMs have stopped\n")
    assert finish(process, b"go")[:2] == (0, "still here\n")


@pytest.fixture
def terminal():
    keyboard, device = pty.openpty()
    yield keyboard, device
    os.close(keyboard)
    os.close(device)


def test_ctrl_c_goes_to_an_attached_guest_and_otherwise_interrupts(desk, terminal):
    keyboard, device = terminal
    before = termios.tcgetattr(device)
    process = desk.play("start(); say('tally: attached to guest'); expect(b'\\x03\\r\\x1d');"
                        f"say('tally: detached from guest'); expect({STOP});"
                        "stop('stopped: on request')", stdin=device)
    read_until(process, b"attached to guest\n")
    os.write(keyboard, b"\x03\r\x1d")
    read_until(process, b"detached from guest\n")
    os.write(keyboard, b"\x03")
    status, out, _ = finish(process)
    assert status == 130 and "on request" in out
    assert termios.tcgetattr(device) == before


@pytest.mark.parametrize("ending, wanted", [
    ("stop('finished: x')", 0),
    ("stop('failed: x')", 1),
    ("say('tally: panic: oops', 'tally: backtrace: 0x10')", 3),
    ("sys.exit()", 3),
    ("say('tally: rebooting'); sys.exit()", 0),
    (f"os.kill(os.getppid(), 15); expect({STOP}); stop('stopped: on request')", 143),
], ids=["finished", "failed", "panic", "emulator-gone", "reboot", "terminated"])
def test_every_ending_restores_the_terminal(desk, terminal, ending, wanted):
    keyboard, device = terminal
    before = termios.tcgetattr(device)
    process = desk.play(f"start(); expect(b'x'); {ending}", stdin=device)
    read_until(process, b"started\n")
    assert termios.tcgetattr(device) != before
    os.write(keyboard, b"x")
    assert finish(process)[0] == wanted
    assert termios.tcgetattr(device) == before


def test_a_fatal_signal_restores_the_terminal(desk, terminal):
    before = termios.tcgetattr(terminal[1])
    process = desk.play("start()", stdin=terminal[1])
    read_until(process, b"started\n")
    assert termios.tcgetattr(terminal[1]) != before
    process.send_signal(signal.SIGUSR1)
    assert process.wait(PATIENCE) == -signal.SIGUSR1
    assert termios.tcgetattr(terminal[1]) == before


def test_the_summarys_usual_notes_take_one_line(desk):
    lines = ["guest: telem.0>GUEST:0:0:V3_PMON_CLOCK_COUNT = 5",
             "guest: telem.0>NOTE:0:0:V3_PMON_MEM_LOAD_COUNT = counts something similar"]
    _, out, err = finish(desk.play(f"start(); say(*{lines}); stop('finished: x')", "--summary"))
    summary = out.partition("Summary of")[2]
    assert "something similar" not in summary and err == ""
    assert summary.endswith("\nNote: some events are substitutes; cycles and misses come from the "
                            "lab's model (-v explains)\n")


def test_the_summary_adds_up_the_last_report(desk):
    lines = ["guest: telem.7>GUEST:0:0:V3_PMON_CLOCK_COUNT = 5"]
    lines += [f"guest: telem.0>{side}:{vcpu}:{vcpu}:{rest}" for vcpu in (0, 1) for side, rest in [
        ("GUEST", "V3_PMON_RETIRED_INST_COUNT = 1000000"),
        ("GUEST", "V3_PMON_CLOCK_COUNT = 1500000"),
        ("HOST", "V3_PMON_RETIRED_INST_COUNT = 250000"),
        ("HOST", "V3_PMON_CLOCK_COUNT = 500000"),
        ("EXIT", "CPUID = 100 cycles=100000 instructions=1"),
        ("EXIT", "IO = 10 cycles=400000 instructions=1"),
        ("NOTE", "V3_PMON_MEM_LOAD_COUNT = unavailable: it reads 0"),
    ]]
    _, out, err = finish(desk.play(f"start(); say(*{lines}); stop('finished: x')", "--summary",
                                   "-v"))
    assert [" ".join(line.split()) for line in out.split("stopped\n")[1].split("\n") if line] == [
        "Summary of vm guest (finished: x)",
        "GUEST HOST HOST share",
        "instructions 2,000,000 500,000 20.00%",
        "cycles 3,000,000 1,000,000 25.00%",
        "cycles per instruction 1.5000 2.0000",
        "most expensive exits exits cycles each of HOST",
        "IO 20 40,000 80.00%",
        "CPUID 200 1,000 20.00%",
        "loads: unavailable: it reads 0",
        "Cycles and misses come from the lab's model, not from hardware.",
    ]
    assert err == ""
