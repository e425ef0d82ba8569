"""`tally top` in a real terminal, which tmux provides, and into a pipe."""
import re
import shlex
import subprocess
import time

import pytest

import guests
import harness
import sessions

BUSY_VM = r"^busy +running +(\d+\.\d) +\d+\.\d +\d+\.\d +[\d,]+ +(\d+\.\d\d) +\S+% +\S+%$"


@pytest.fixture(scope="module")
def live(machine):
    """The guest prints more than the line carries, so replies must get through a flood."""
    with sessions.running(machine, guests.small("busy", "steady=1 hypercall again")) as running:
        yield running


class Terminal:
    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *args):
        return subprocess.run(["tmux", "-S", self.socket, "-f", "/dev/null", *map(str, args)],
                              check=True, capture_output=True, text=True,
                              timeout=harness.BOOT_SECONDS).stdout

    def await_screen(self, pattern):
        deadline = time.monotonic() + harness.BOOT_SECONDS
        while not re.search(pattern, screen := self.tmux("capture-pane", "-p"), re.MULTILINE):
            assert time.monotonic() < deadline, screen
            time.sleep(0.1)
        return screen


@pytest.fixture
def terminal(live, tmp_path):
    top = shlex.join([str(harness.TALLY), "top", "-v", "--port", live.port, "-d", "0.3"])
    script = f'was=$(stty -g); {top}; echo "status $?"; [ $was = $(stty -g) ] && echo intact; cat'
    terminal = Terminal(tmp_path / "tmux")
    terminal.tmux("new-session", "-d", "-x", 80, "-y", 24, "sh", "-c", script)
    yield terminal
    terminal.tmux("kill-session")


def test_screen_shows_vms_reasons_and_cores_and_follows_changes(live, terminal):
    screen = terminal.await_screen(BUSY_VM)
    assert re.search(r"^idle +running +0\.0 ", screen, re.MULTILINE)
    assert re.search(r"MOST EXPENSIVE EXIT REASONS.*\n(.*\n){0,4}HYPERCALL ", screen)
    shares = re.search(r"^CORE .*\n0((?: +\d+\.\d){4})", screen, re.MULTILINE)[1].split()
    assert sum(map(float, shares)) == pytest.approx(100, abs=0.3)
    live.tally("vm", "pause", "busy")
    terminal.await_screen(r"^busy +paused +0\.0 ")
    live.tally("vm", "resume", "busy")
    terminal.tmux("resize-window", "-x", 60, "-y", 6)
    terminal.await_screen(r"\A(.*\n){5}q quits")
    terminal.tmux("send-keys", *["NPage"] * 8)
    terminal.await_screen("lab's model")
    terminal.tmux("send-keys", "q")
    terminal.await_screen("^status 0\nintact")


def test_a_pipe_gets_plain_frames(live):
    output = live.tally("top", "-n", 2, "-d", "300ms", "--vm", "busy").output
    frames = re.findall(BUSY_VM, output, re.MULTILINE)
    assert len(frames) == 2 and "\x1b" not in output and "idle " not in output
    assert all(float(share) > 0 and float(cpi) >= 1 for share, cpi in frames)


def test_a_working_set_is_labelled_with_the_pages_that_were_counted(live, machine):
    """The lab's Intel CPU is open to iTLB multihit, so its nested pages stay small."""
    run = live.tally("top", "-n", 1, "-d", "300ms", "--vm", "busy", "--working-set-page", "2M")
    kib, pages = re.search(r"^busy +([\d,]+) +\S+% +(\d .iB)$", run.output, re.MULTILINE).groups()
    if machine == harness.BOCHS_INTEL:
        assert pages == "4 KiB" and 0 < sessions.number(kib) < 2048
        assert run.errors.count("counted in pages of 4 KiB") == 1
    else:
        assert (kib, pages) == ("2,048", "2 MiB") and "4 KiB" not in run.errors
