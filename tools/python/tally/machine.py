"""A machine that runs Tallyvisor."""
import contextlib
import ctypes
import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from . import _native
from ._native import Text, Texts, check, decode, encode, library, unsigned
from .catalog import KnownEvent, read_catalog
from .config import Config
from .counter import Counter
from .metric import KnownMetric, read_metrics
from .probe import Probe
from .stream import Sampler, Stream, Tracer

_VENDORS = {1: "Intel", 2: "AMD"}
_CORE_TYPES = {0x20: "E", 0x40: "P"}
_STATES = ("off", "starting", "running", "paused", "ending")
_OUTCOMES = ("finished", "stopped", "failed", None)

# Python sees Ctrl-C only between calls.
_LONGEST_WAIT_MS = 1000
# A request costs the target exits, so what a stream has gathered is fetched in batches.
_FETCH_EVERY_MS = 200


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


@dataclasses.dataclass(frozen=True)
class Upload:
    """How far one file has come. `sent` equals `size` in its last report alone."""
    path: str
    sent: int
    size: int
    was_there: bool


@dataclasses.dataclass(frozen=True)
class WorkingSet:
    """The `bytes` that were touched, counted in pages of `page_bytes`."""
    bytes: int
    page_bytes: int


@dataclasses.dataclass(frozen=True)
class ProgramResult:
    """`status` is as a shell gives it. `lost_bytes` of the output found no room on the link.

    `file_requests` are those that it made to this computer while it ran, which disturb the counts.
    """
    status: int
    stdout: bytes
    stderr: bytes
    lost_bytes: int
    seconds: float
    file_requests: int


class GuestFailed(_native.Error):
    """The guest stopped before its program had ended. The message has its last words."""
    code = "GUEST_FAILED"

    def __init__(self, message: str, stdout: bytes = b"", stderr: bytes = b"") -> None:
        super().__init__(message)
        self.stdout, self.stderr = stdout, stderr


class Machine:
    """Made by connect() or boot(). One thread at a time may use it and what is made from it.

    `notes` has what boot() wants its user to know, such as why it chose that machine.
    """

    def __init__(self, name: str | None, listen: str | None, baud: int,
                 on_line: Callable[[str], object] | None) -> None:
        self.notes: list[str] = []
        self._handle: _native.Handle | None = None
        self._emulator: _native.Handle | None = None
        self._counters: list[Counter] = []
        self._streams: list[Stream[Any] | Probe] = []
        self._kernels: list[Text] = []
        self._has_program = self._program_runs = False
        self._program_vm = "guest"
        self._program_keeps: object = None
        self._output = {1: bytearray(), 2: bytearray()}
        self._on_line = on_line
        self._lines: list[bytes] = []
        self._options = _native.Options(encode(name), encode(listen), unsigned("baud", baud))
        if on_line:
            lines = self._lines
            self._options.on_line = _native.OnLine(lambda _, line: lines.append(line))

    def _connect(self, port: Text | None, key: Text | None) -> "Machine":
        self._handle = _native.Handle(
            library().tally_connect_with_key(encode(port), encode(key), self._options), "close",
            self._options)
        return self

    def _program_options(self) -> _native.ProgramOptions:
        output = self._output
        return _native.sized(_native.ProgramOptions, on_output=_native.OnOutput(
            lambda _, file, data, size: output[file].extend(ctypes.string_at(data, size))))

    def _boot(self, config: Config, options: _native.EmulatorOptions) -> "Machine":
        # The callbacks must not hold the machine, or it would never be collected.
        notes = self.notes
        options.on_note = _native.OnLine(lambda _, note: notes.append(decode(note)))
        options.program = ctypes.pointer(self._program_options())
        self._has_program = config.has_program
        self._kernels = [vm.kernel for vm in config.vms.values()]
        self._emulator = _native.Handle(
            library().tally_emulator_open(config._handle, options, self._options), "emulator_close",
            config, options, self._options)
        try:
            self._handle = _native.Handle(library().tally_emulator_boot(self._emulator), "close",
                                          self._emulator)
        except BaseException:
            self.close()
            raise
        return self

    def __enter__(self) -> "Machine":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call_with(self, name: str, *arguments: object,
                   source: Callable[[], ctypes.CDLL] = library) -> Any:
        """Lines are passed on afterwards, where the callback may raise or make calls of its own."""
        result = getattr(source(), f"tally_{name}")(*arguments)
        while self._on_line and self._lines:
            self._on_line(decode(self._lines.pop(0)))
        return result

    @property
    def _open_handle(self) -> _native.Handle:
        if self._handle is None:
            raise _native.wrong_state("the machine is closed")
        return self._handle

    def _call(self, name: str, *arguments: object) -> Any:
        return self._call_with(name, self._open_handle, *arguments)

    def _slices(self, seconds: float | None) -> Iterator[int]:
        """Short time-outs, in milliseconds, until the whole has passed. It reads the streams."""
        deadline = math.inf if seconds is None else time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            waiting = [stream._fetch() for stream in self._streams if stream.running]
            longest = 0 if any(waiting) else _FETCH_EVERY_MS if waiting else _LONGEST_WAIT_MS
            yield math.ceil(min(left * 1000, longest))

    def _vm_name(self, index: int) -> str:
        """tally_info() only gives a pointer, so callbacks may use this."""
        info = library().tally_info(self._open_handle).contents
        return decode(info.vms[index].name) if index < info.vm_count else "?"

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
                                    decode(vm.description))
                for vm in info.vms[:info.vm_count] if vm.vcpu_count}

    def vms(self) -> dict[str, VM]:
        """As they are now, by name."""
        check(self._call("refresh"))
        return self._known_vms()

    def start_vms(self) -> None:
        """Starts those that boot() held back."""
        check(self._call("start_vms"))
        self._program_runs = True

    def _define_vm(self, call: str, name: str, flags: int, config: Config | None,
                   cores: Iterable[int] | None, vcpus: int, memory: int,
                   settings: Mapping[str, object] | None,
                   on_progress: Callable[[Upload], object] | None, files: list[str],
                   **texts: Text | None) -> None:
        numbers = None if cores is None else _native.core_list(cores)
        if numbers is not None and vcpus not in (0, len(numbers)):
            raise _native.BadInput(f"{vcpus} vCPUs need as many cores, not {len(numbers)}")
        if config is not None and len(config.vms) != 1:
            raise _native.BadInput("the configuration must have exactly one VM")
        options = _native.sized(
            _native.VmOptions, flags=flags, cores=numbers,
            config=None if config is None else config._handle._as_parameter_,
            vcpu_count=len(numbers or ()) or unsigned("vcpus", vcpus),
            memory=unsigned("memory", memory, ctypes.c_uint64),
            settings=_native.pairs(settings, files),
            **{field: encode(text) for field, text in texts.items()})
        raised: list[BaseException] = []

        def report(_: object, pointer: Any) -> bool:
            upload = pointer.contents
            try:
                if on_progress:
                    on_progress(Upload(os.fsdecode(upload.path), upload.sent, upload.size,
                                       upload.was_there))
            except BaseException as exception:
                raised.append(exception)
            return not raised

        options.on_progress = _native.OnProgress(report)
        with _native.interrupts_noted_in(raised):
            worked = self._call(call, encode(name), options)
        if raised:
            raise raised[0]
        check(worked)

    def create_vm(self, name: str, *, like: str | None = None, config: Config | None = None,
                  kernel: Text | None = None, initrd: Texts | None = None,
                  module: Texts | None = None, disk: Texts | None = None,
                  append: str | None = None, memory: int = 0, vcpus: int = 0,
                  cores: Iterable[int] | None = None, settings: Mapping[str, object] | None = None,
                  start: bool = False, temporary: bool = False,
                  on_progress: Callable[[Upload], object] | None = None) -> None:
        """From files of this computer, or like a VM of the machine's tally.conf.

        `settings` are other keys of [vm]. A `temporary` VM is stopped and destroyed after close().
        `on_progress` must not use the machine, and an exception in it cancels the call.
        """
        self._define_vm("vm_create", name,
                        start * _native.VM_START | temporary * _native.VM_TEMPORARY, config, cores,
                        vcpus, memory, settings, on_progress,
                        _native.file_settings(initrd=initrd, module=module, disk=disk),
                        like=like, kernel=kernel, append=append)

    def replace_vm(self, name: str, *, like: str | None = None, config: Config | None = None,
                   kernel: Text | None = None, initrd: Texts | None = None,
                   module: Texts | None = None, disk: Texts | None = None,
                   append: str | None = None, memory: int = 0, vcpus: int = 0,
                   cores: Iterable[int] | None = None, settings: Mapping[str, object] | None = None,
                   start: bool = False, fresh: bool = False,
                   on_progress: Callable[[Upload], object] | None = None) -> None:
        """Changes what is given, for all later runs. An `initrd` or `disk` of "" removes it.

        The VM is then off, unless `start`. After an error it is as it was.
        """
        self._define_vm("vm_replace", name,
                        start * _native.VM_START | fresh * _native.VM_FRESH_DISK, config, cores,
                        vcpus, memory, settings, on_progress,
                        _native.file_settings(initrd=initrd, module=module, disk=disk),
                        like=like, kernel=kernel, append=append)

    def destroy_vm(self, name: str) -> None:
        """It must be off. Its counts leave every counter."""
        check(self._call("vm_destroy", encode(name)))

    def start_vm(self, name: str | None = None, *, fresh: bool = False) -> None:
        """`fresh` discards what it has written to its disk.

        Here and in the next calls, None means every VM whose state fits. They return when the
        hypervisor has accepted them; vms() and wait_for_vm() show the effect.
        """
        check(self._call("vm_start", encode(name), fresh * _native.VM_FRESH_DISK))

    def restart_vm(self, name: str | None = None, *, fresh: bool = False) -> None:
        check(self._call("vm_restart", encode(name), fresh * _native.VM_FRESH_DISK))

    def stop_vm(self, name: str | None = None) -> None:
        check(self._call("vm_stop", encode(name)))

    def pause_vm(self, name: str | None = None) -> None:
        check(self._call("vm_pause", encode(name)))

    def resume_vm(self, name: str | None = None) -> None:
        check(self._call("vm_resume", encode(name)))

    def send_nmi(self, name: str | None = None) -> None:
        check(self._call("vm_send_nmi", encode(name)))

    def request_report(self, name: str | None = None) -> None:
        """It comes later, as lines of the console."""
        check(self._call("vm_request_report", encode(name)))

    def registers(self, name: str | None = None) -> str:
        """Those of each vCPU, as text for people to read."""
        # Not by _call(), whose callback could make a call that replaces the text.
        check(library().tally_vm_show_registers(self._open_handle, encode(name)))
        return decode(library().tally_vm_output(self._open_handle))

    def screen(self, name: str) -> list[str]:
        """The rows of text in the guest's VGA buffer, without the blanks at their ends."""
        check(library().tally_vm_show_screen(self._open_handle, encode(name)))
        output = decode(library().tally_vm_output(self._open_handle))
        return [row[len("| "):] for row in output.split("\n") if row.startswith("|")]

    def attach_console(self, name: str) -> None:
        """Until close(), input() types into that VM."""
        check(self._call("vm_attach_console", encode(name)))

    def command(self, line: str) -> str:
        """Runs a console command, and returns what it printed."""
        answer = self._call("command", encode(line))
        if answer is None:
            raise _native.last_error()
        return decode(answer)

    def input(self, keys: bytes) -> int:
        """For the guest of attach_console(). Returns how many it took."""
        taken: int = self._call("input", keys, len(keys))
        check(taken >= 0)
        return taken

    def sleep(self, seconds: float) -> None:
        """As time.sleep(), but passes the console's lines on and notices a dead line."""
        for milliseconds in self._slices(seconds):
            check(self._call("wait", -1, milliseconds) != _native.WAKE_FAILED)

    def wait_for_vm(self, name: str | None = None, timeout: float | None = None) -> None:
        """Waits until that VM is off, or all are."""
        for milliseconds in self._slices(timeout):
            with contextlib.suppress(_native.TimedOut):
                check(self._call("wait_for_vm", encode(name), milliseconds))
                return
        check(self._call("wait_for_vm", encode(name), 0))

    def serve_program(self, vm: str, config: Config) -> None:
        """Lets run_program() run a VM that create_vm() has made from that configuration."""
        options = self._program_options()
        check(self._call("program_serve", encode(vm), config._handle, options))
        self._has_program, self._program_vm, self._program_keeps = True, vm, (config, options)
        self._program_runs = False

    def run_program(self, timeout: float | None = None) -> ProgramResult:
        """Runs the program that it was booted with, once more if it has run before.

        After start_vms() or a time-out, it waits for the run that has begun.
        """
        if not self._has_program:
            raise _native.wrong_state("the machine was booted without a program")
        vm = self._program_vm
        if not self._program_runs:
            self.start_vm(vm, fresh=True)
            self._program_runs = True
        self.wait_for_vm(vm, timeout)
        result = check(self._call("program_take_result")).contents
        self._program_runs = False
        stdout, stderr = map(bytes, self._output.values())
        for output in self._output.values():
            output.clear()
        if not result.has_ended:
            raise GuestFailed(f"vm {vm} {self._known_vms()[vm].description}, before the program "
                              f"had ended\n{decode(result.console)}".strip(), stdout, stderr)
        return ProgramResult(result.status, stdout, stderr, result.lost_bytes,
                             result.elapsed_ns / 1e9, result.file_requests)

    def events(self, *, perf: bool = False) -> list[KnownEvent]:
        """Those that its CPU has. `perf` adds the events of perf's tables."""
        return read_catalog(self._call("catalog_open"), perf)

    def metrics(self) -> list[KnownMetric]:
        """Those that its CPU has."""
        return read_metrics(self._call("catalog_open"))

    def working_set(self, vm: str, page_bytes: int = 0) -> WorkingSet:
        """What the VM has touched since the last call. The first call begins to track it."""
        page = ctypes.c_uint64(unsigned("page_bytes", page_bytes, ctypes.c_uint64))
        touched = ctypes.c_uint64()
        check(self._call("working_set", encode(vm) or b"", page, touched))
        return WorkingSet(touched.value, page.value)

    def topology(self) -> dict[str, list[int]]:
        """For each level, such as "socket", a number for each core. Equal numbers share it."""
        numbers = (ctypes.c_uint * self._call("info").contents.core_count)()
        found = {}
        levels = "physical_core second_cache last_cache die socket node".split()
        for level, name in enumerate(levels):
            check(self._call("read_topology", level, numbers))
            found[name] = list(numbers)
        return found

    def drops(self) -> dict[tuple[str | None, str], int]:
        """What was dropped, by VM (None for the machine) and kind, such as ("web", "TX_FULL")."""
        found: list[tuple[int, bytes, int]] = []
        check(self._call("refresh"))
        check(self._call("read_drops", _native.TakeDrop(
            lambda _, drop: found.append((drop[0].vm, drop[0].name, drop[0].count))), None))
        vms = self._call("info").contents.vms
        return {(None if vm < 0 else decode(vms[vm].name), decode(kind)): count
                for vm, kind, count in found}

    def _in_regions(self, regions: bool | None) -> bool:
        return self._has_program if regions is None else regions

    def _stream_options(self, vm: str | None, cores: Iterable[int] | None, regions: bool | None,
                        buffer_bytes: int) -> _native.StreamOptions:
        numbers = None if cores is None else _native.core_list(cores)
        return _native.sized(_native.StreamOptions, vm=encode(vm), cores=numbers,
                             core_count=len(numbers or ()), regions=self._in_regions(regions),
                             buffer_bytes=unsigned("buffer_bytes", buffer_bytes, ctypes.c_uint64))

    def sampler(self, events: str | Iterable[str] | None = None, *, period: int = 0,
                frequency: int = 0, callchains: bool = False, vm: str | None = None,
                cores: Iterable[int] | None = None, regions: bool | None = None,
                own_work: bool = False, buffer_bytes: int = 0) -> Sampler:
        """As `tally record`: by default, cycles at 1000 Hz. `own_work` takes in the cores' own."""
        sampler = Sampler(self._call_with, self._vm_name)
        sampler._open(self._open_handle, self._stream_options(vm, cores, regions, buffer_bytes),
                      events, period, frequency, callchains, own_work)
        self._streams.append(sampler)
        return sampler

    def tracer(self, points: str | Iterable[str] = (), *, vm: str | None = None,
               cores: Iterable[int] | None = None, regions: bool | None = None,
               buffer_bytes: int = 0) -> Tracer:
        """`points` are as for `tally trace -e`. Tracer.aggregate() counts a point instead."""
        tracer = Tracer(self._call_with, self._vm_name)
        tracer._open(self._open_handle, self._stream_options(vm, cores, regions, buffer_bytes))
        try:
            tracer.add(points)
        except _native.Error:
            tracer.close()
            raise
        self._streams.append(tracer)
        return tracer

    def probe(self, script: str, *arguments: object, vm: str | None = None,
              symbols: Iterable[Text] = (), symfs: Text | None = None, map_entries: int = 0,
              buffer_bytes: int = 0) -> Probe:
        """Compiles the text of a script, as `tally probe -e`. The arguments are its $1 and so on.

        `symbols` is as for `--symbols`: a kernel that is not found by itself, or its symbols.
        """
        if isinstance(symbols, (str, os.PathLike)):
            symbols = [symbols]
        probe = Probe(self._call_with, self._open_handle, text=encode(script), vm=encode(vm),
                      arguments=_native.strings("arguments", map(str, arguments)),
                      symbols=_native.strings("symbols", symbols),
                      kernels=_native.strings("kernels", self._kernels),
                      symfs=encode(symfs), map_entries=unsigned("map_entries", map_entries),
                      buffer_bytes=unsigned("buffer_bytes", buffer_bytes, ctypes.c_uint64))
        self._streams.append(probe)
        return probe

    def counter(self, events: str | Iterable[str] | None = None, *, vm: str | None = None,
                cores: Iterable[int] | None = None, gated: bool = False,
                regions: bool | None = None, exit_times: bool = False,
                keep_unavailable: bool = False,
                metrics: str | Iterable[str] | None = None) -> Counter:
        """`events` are as for `tally stat -e`; None means the six default ones.

        `metrics` are as for -M. Their events are added, and Counter.metrics() computes them.
        An event that cannot be counted is an error, unless `keep_unavailable` or `metrics` is set.
        With a program, `regions` is the default, here and for streams: Linux's boot is left out.
        """
        listed, chosen = _native.event_list(events), None
        if metrics is not None:
            options = _native.sized(_native.MetricOptions, names=_native.event_list(metrics),
                                    events=listed, gated=gated)
            chosen = _native.Handle(self._call("metrics_open", options), "metrics_close")
            listed, keep_unavailable = _native.library().tally_metrics_events(chosen), True
        flags = (gated * _native.SET_GATED | self._in_regions(regions) * _native.SET_REGIONS
                 | exit_times * _native.SET_EXIT_TIMES
                 | keep_unavailable * _native.SET_KEEP_UNAVAILABLE)
        counter = Counter(check(self._call("set_open", listed, flags)), self._call_with,
                          self._vm_name, chosen)
        self._counters.append(counter)
        if vm is not None:
            counter.attach_vm(vm)
        if cores is not None:
            counter.attach_cores(cores)
        return counter

    def close(self) -> None:
        """Frees its counters and streams, and ends it if it was booted."""
        self._on_line = None
        while self._counters:
            self._counters.pop().close()
        while self._streams:
            self._streams.pop().close()
        for handle in filter(None, (self._handle, self._emulator)):
            handle.close()
        self._handle = self._emulator = None


def connect(port: Text | None = None, *, baud: int = 0, name: str | None = None,
            listen: str | None = None, on_line: Callable[[str], object] | None = None,
            key: Text | None = None) -> Machine:
    """`port` is as for `--port`, and None means $TALLY_PORT. `key` is as for `--key`."""
    return Machine(name, listen, baud, on_line)._connect(port, key)


def boot(config: Config | Text | None = None, *, kernel: Text | None = None,
         initrd: Texts | None = None, append: str | None = None, disk: Texts | None = None,
         module: Texts | None = None,
         memory: int = 0, vcpus: int = 0, program: Iterable[Text] | None = None,
         program_files: Iterable[Text] = (), own_regions: bool = False,
         writable: Iterable[Text] = (), environment: Iterable[Text] = (), warmups: int = 0,
         settings: Mapping[str, object] | None = None, machine: str | None = None,
         host_cores: int = 0, host_memory: int = 0, deterministic: bool = False,
         name: str | None = None, listen: str | None = None,
         on_line: Callable[[str], object] | None = None) -> Machine:
    """A machine of the lab, by the options of `tally run`. No VM runs until start_vms().

    It takes a Config, or the arguments for one.
    """
    if not isinstance(config, Config):
        config = Config(config, kernel=kernel, initrd=initrd, append=append, disk=disk,
                        module=module,
                        memory=memory, vcpus=vcpus, program=program, program_files=program_files,
                        own_regions=own_regions, writable=writable, environment=environment,
                        warmups=warmups, settings=settings)
    elif any((kernel, initrd, append, disk, memory, vcpus, program, program_files, own_regions,
              writable, environment, warmups, settings, module)):
        raise _native.BadInput("a Config describes its VMs and settings itself")
    options = _native.sized(_native.EmulatorOptions, machine=encode(machine),
                            cores=unsigned("host_cores", host_cores),
                            memory=unsigned("host_memory", host_memory, ctypes.c_uint64),
                            deterministic=deterministic)
    return Machine(name, listen, 0, on_line)._boot(config, options)
