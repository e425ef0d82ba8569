"""exec: ports, with real ipmitool and a simulated BMC in front of a lab machine."""
import contextlib
import fcntl
import os
import pty
import re
import signal
import termios
import time

import pytest

import bmc
import guests
import harness
import sessions
import wire

ESCAPES = ("~.", "~B", "~?", "~~")
SOL_IS_TAKEN = "already active"


@contextlib.contextmanager
def on_terminal(*args):
    """tally as a terminal's foreground job. Gives the process and the terminal's screen."""
    ours, its = pty.openpty()
    before = termios.tcgetattr(its)
    with harness.started([harness.TALLY, *args], stdin=its, stdout=its, stderr=its,
                         start_new_session=True,
                         preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) as process:
        yield process, harness.Stream(ours, harness.BOOT_SECONDS)
    assert termios.tcgetattr(its) == before
    os.close(ours)
    os.close(its)


def test_a_failed_command_shows_its_messages_and_its_status():
    run = harness.tally("vm", "--port", "exec:echo first >&2; echo second >&2; exit 7")
    assert run.ended_with(harness.MACHINE_FAILED).errors.startswith("first\nsecond\n")
    assert "its command ended with status 7" in run.errors


def test_ctrl_c_at_a_commands_prompt_leaves_the_terminal_as_it_was():
    asks = "exec:exec </dev/tty; stty -echo; echo Password: >&2; read word"
    with on_terminal("vm", "--port", asks) as (tool, screen):
        screen.expect("Password:")
        os.write(screen.descriptor, b"\x03")
        assert tool.wait(harness.BOOT_SECONDS) == 128 + signal.SIGINT


@pytest.mark.parametrize("command", [("vm", "--port"), ("attach", "--listen", "unix:{}", "--port")])
def test_a_signal_ends_the_wait_for_a_command_to_connect(command, tmp_path):
    words = [word.format(tmp_path / "line") for word in command]
    with harness.tally_session(*words, "exec:echo connecting >&2; exec sleep 600") as tool:
        tool.await_error("connecting")
        tool.interrupt().ended_with(128 + signal.SIGINT)


@pytest.mark.long
@pytest.mark.machines(harness.QEMU_AMD)
class TestSerialOverLan:
    @pytest.fixture(scope="class")
    def target(self, machine):
        with sessions.running(machine,
                              guests.small("echo", "echo " * len(ESCAPES), autostart="no"),
                              guests.section("counted", wire.GUEST.args, autostart="no"),
                              args=("--set", "link_key=off")) as running:
            yield running

    @pytest.fixture(scope="class")
    def server(self, target, tmp_path_factory):
        with bmc.in_front_of(target.port, tmp_path_factory.mktemp("bmc")) as server:
            yield server

    @pytest.fixture(autouse=True)
    def the_next_session_is_let_in(self, server):
        yield
        assert "idle" in harness.tally("vm", "--port", server.port()).ended_with(0).output

    def test_counts_come_through_exactly(self, server):
        counted = sessions.stat("-x,", "--vm", "counted", "-r", 1, "-e", "instructions",
                                "--port", server.port())
        assert counted.rows[0][:3] == [str(wire.TRUTH["instructions"]), "", "instructions:G"]

    def test_a_command_that_stays_is_asked_three_times_before_it_is_killed(self, server, tmp_path):
        log = tmp_path / "log"
        port = server.port(before=f"trap 'echo INT >>{log}' INT; trap 'echo TERM >>{log}' TERM; ")
        harness.tally("vm", "--port", f"{port}; echo EOF >>{log}; while :; do sleep 0.1; done"
                      ).ended_with(harness.CLEAN)
        assert log.read_text().split() == ["EOF", "INT", "TERM"]

    def test_a_slow_command_gets_its_time_and_the_time_out_begins_afterwards(self, server):
        sessions.stat("--timeout", 0.3, "--port", server.port(before="sleep 5; "))

    def test_a_wrong_password_is_told_in_the_words_of_ipmitool(self, server):
        run = harness.tally("vm", "--port", server.port("-P wrong -R 1"))
        assert "Unable to establish IPMI v2" in run.ended_with(harness.MACHINE_FAILED).errors

    @pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
    def test_a_session_is_closed_however_tally_ends(self, server, number, tmp_path):
        with harness.tally_session("attach", server.port(), "--listen",
                                   f"unix:{tmp_path / 'line'}") as holder:
            holder.await_error("can now use")
            assert SOL_IS_TAKEN in harness.tally("vm", "--port", server.port()).errors
            holder.process.send_signal(number)
            holder.finish()
        deadline = time.monotonic() + harness.BOOT_SECONDS
        while number == signal.SIGKILL and harness.tally("vm", "--port", server.port()).status:
            assert time.monotonic() < deadline

    def test_a_password_is_typed_unseen_and_ctrl_c_then_gives_the_counts(self, server):
        with on_terminal("stat", "--vm", "echo", "--port", server.port("-a")) as (tool, screen):
            screen.expect("Password: ")
            os.write(screen.descriptor, f"{bmc.PASSWORD}\n".encode())
            screen.expect("waiting for the VM")
            os.write(screen.descriptor, b"\x03")
            screen.expect("instructions")
            assert tool.wait(harness.BOOT_SECONDS) == 128 + signal.SIGINT
        assert bmc.PASSWORD not in screen.text

    def test_the_escapes_of_ipmitool_reach_the_guest_as_text(self, server, target):
        with harness.tally_session("console", "echo", "--port", server.port()) as console:
            console.await_error("waiting for the VM")
            target.tally("vm", "start", "echo")
            for keys in ESCAPES:
                console.expect("echo.ready")
                console.send(f"{keys}\r")
                console.expect(re.escape(f"echo.line={keys}"))
            console.finish().ended_with(harness.CLEAN)
