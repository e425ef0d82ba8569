"""A machine that runs Tallyvisor."""
import contextlib
import ctypes
import dataclasses
import math
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from . import _native
from ._native import Text, check, decode, encode, unsigned
from .counter import Counter

_VENDORS = {1: "Intel", 2: "AMD"}
_CORE_TYPES = {0x20: "E", 0x40: "P"}
_STATES = ("off", "starting", "running", "paused", "ending")
_OUTCOMES = ("finished", "stopped", "failed", None)

# Python sees Ctrl-C only between calls.
_LONGEST_WAIT_MS = 1000


@dataclasses.dataclass(frozen=True)
class Core:
    """`type` is "P" or "E" on hybrid parts."""
    type: str | None
    general_counters: int
    fixed_counters: int
    can_gate: bool


@dataclasses.dataclass(frozen=True)
class Info:
    """`lab` names a machine of the lab."""
    vendor: str
    family: int
    model: int
    stepping: int
    brand: str
    lab: str | None
    nested: bool
    tsc_khz: int
    cores: list[Core]


@dataclasses.dataclass(frozen=True)
class VM:
    """States: off, starting, running, paused, ending. Outcomes: finished, stopped, failed."""
    name: str
    memory: int
    cores: list[int]
    state: str
    outcome: str | None
    starts: int
    description: str


def _slices(seconds: float | None) -> Iterator[int]:
    """Short time-outs, in milliseconds, until the whole has passed."""
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        yield math.ceil(min(left * 1000, _LONGEST_WAIT_MS))


def _close(handle: int | None, options: _native.Options) -> None:
    """The options hold the callback, which must last until now."""
    _native.library().tally_close(handle)


class Machine:
    """Made by connect() or boot(). One thread at a time may use it and its counters."""

    def __init__(self, function: str, target: object, name: str | None, listen: str | None,
                 baud: int, on_line: Callable[[str], object] | None) -> None:
        self._counters: list[Counter] = []
        self._on_line = on_line
        self._lines: list[bytes] = []
        self._options = _native.Options(encode(name), encode(listen), unsigned("baud", baud))
        if on_line:
            lines = self._lines
            self._options.on_line = _native.OnLine(lambda _, line: lines.append(line))
        opener = getattr(_native.library(), f"tally_{function}")
        self._handle: int | None = check(opener(target, self._options))
        self._finalizer = weakref.finalize(self, _close, self._handle, self._options)

    def __enter__(self) -> "Machine":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call_with(self, name: str, *arguments: object) -> Any:
        """Lines are passed on afterwards, where the callback may raise or make calls of its own."""
        result = getattr(_native.library(), f"tally_{name}")(*arguments)
        while self._on_line and self._lines:
            self._on_line(decode(self._lines.pop(0)))
        return result

    def _call(self, name: str, *arguments: object) -> Any:
        if self._handle is None:
            raise _native.BadInput("the machine is closed")
        return self._call_with(name, self._handle, *arguments)

    @property
    def info(self) -> Info:
        info = self._call("info").contents
        cores = [Core(_CORE_TYPES.get(core.type), core.general_counters, core.fixed_counters,
                      core.can_gate) for core in info.cores[:info.core_count]]
        return Info(_VENDORS[info.vendor], info.family, info.model, info.stepping,
                    decode(info.brand), _native.decode_optional(info.lab), info.nested,
                    info.tsc_khz, cores)

    def _known_vms(self) -> dict[str, VM]:
        info = self._call("info").contents
        return {decode(vm.name): VM(decode(vm.name), vm.memory, vm.cores[:vm.vcpu_count],
                                    _STATES[vm.state], _OUTCOMES[vm.outcome], vm.starts,
                                    decode(vm.description)) for vm in info.vms[:info.vm_count]}

    def vms(self) -> dict[str, VM]:
        """As they are now, by name."""
        check(self._call("refresh"))
        return self._known_vms()

    def start_vms(self) -> None:
        """Starts those that boot() held back."""
        check(self._call("start_vms"))

    def command(self, line: str) -> str:
        """Runs a console command, and returns what it printed."""
        answer = self._call("command", encode(line))
        if answer is None:
            raise _native.last_error()
        return decode(answer)

    def input(self, keys: bytes) -> int:
        """For the guest that command("console NAME") attached to. Returns how many it took."""
        taken: int = self._call("input", keys, len(keys))
        check(taken >= 0)
        return taken

    def sleep(self, seconds: float) -> None:
        """As time.sleep(), but passes the console's lines on and notices a dead line."""
        for milliseconds in _slices(seconds):
            check(self._call("wait", -1, milliseconds) != _native.WAKE_FAILED)

    def wait_for_vm(self, name: str | None = None, timeout: float | None = None) -> None:
        """Waits until that VM is off, or all are."""
        for milliseconds in _slices(timeout):
            with contextlib.suppress(_native.TimedOut):
                check(self._call("wait_for_vm", encode(name), milliseconds))
                return
        check(self._call("wait_for_vm", encode(name), 0))

    def counter(self, events: str | Iterable[str] | None = None, *, vm: str | None = None,
                cores: Iterable[int] | None = None, gated: bool = False, regions: bool = False,
                exit_times: bool = False) -> Counter:
        """`events` are as for `tally stat -e`; None means the six default ones."""
        listed = events if events is None or isinstance(events, str) else ",".join(events)
        flags = (gated * _native.SET_GATED | regions * _native.SET_REGIONS
                 | exit_times * _native.SET_EXIT_TIMES)
        counter = Counter(check(self._call("set_open", encode(listed), flags)), self._call_with,
                          list(self._known_vms()))
        self._counters.append(counter)
        if vm is not None:
            counter.attach_vm(vm)
        if cores is not None:
            counter.attach_cores(cores)
        return counter

    def close(self) -> None:
        """Frees its counters, and ends it if it was booted."""
        self._handle = self._on_line = None
        while self._counters:
            self._counters.pop().close()
        self._finalizer()


def connect(port: Text | None = None, *, baud: int = 0, name: str | None = None,
            listen: str | None = None, on_line: Callable[[str], object] | None = None) -> Machine:
    """`port` is a tty, tcp:HOST:PORT, unix:PATH or exec:COMMAND; None means $TALLY_PORT."""
    return Machine("connect", encode(port), name, listen, baud, on_line)


def boot(config: Text | None = None, *, kernel: Text | None = None, initrd: Text | None = None,
         append: str | None = None, disk: Text | None = None, memory: int = 0, vcpus: int = 0,
         settings: Mapping[str, object] | None = None, machine: str | None = None,
         host_cores: int = 0, deterministic: bool = False, name: str | None = None,
         listen: str | None = None, on_line: Callable[[str], object] | None = None) -> Machine:
    """A machine of the lab, by the options of `tally run`. No VM runs until start_vms()."""
    pairs = [encode(f"{key}={value}") for key, value in (settings or {}).items()]
    lab = _native.Lab(*map(encode, (config, kernel, initrd, append, disk)),
                      unsigned("memory", memory, ctypes.c_uint64), unsigned("vcpus", vcpus),
                      (ctypes.c_char_p * (len(pairs) + 1))(*pairs), encode(machine),
                      unsigned("host_cores", host_cores), deterministic)
    return Machine("boot", lab, name, listen, 0, on_line)
