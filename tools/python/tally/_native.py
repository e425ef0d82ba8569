"""The headers in include/tally/, for ctypes. Each structure has its C name, without `tally_`."""
import contextlib
import ctypes
import functools
import itertools
import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from ctypes import (CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_double, c_int, c_long,
                    c_size_t, c_uint, c_uint8, c_uint64, c_void_p)
from pathlib import Path
from typing import Any, TypeVar

SET_REGIONS, SET_EXIT_TIMES, SET_GATED, SET_KEEP_UNAVAILABLE = 1, 2, 0x100, 0x200
READ_REASONS, READ_EXIT_TIMES = 1, 2
TIME_BINS = 976
MAX_KEYS = 2
VM_FRESH_DISK, VM_START, VM_TEMPORARY = 1, 2, 4
WAKE_FAILED = 0

Text = str | os.PathLike[str]
Texts = Text | Iterable[Text]
OnLine = CFUNCTYPE(None, c_void_p, c_char_p)
OnOutput = CFUNCTYPE(None, c_void_p, c_int, c_void_p, c_size_t)
Sized = TypeVar("Sized", bound=Structure)


class Error(Exception):
    """A call has failed. `code` is a name from tally/error.h, such as "NOT_FOUND"."""
    code = "SYSTEM"


class BadInput(Error):
    """The request was wrong, or the hypervisor refused it."""
    code = "INVALID"


class MachineFailed(Error):
    """The machine has failed, or the link to it."""


class TimedOut(Error):
    """A wait has reached its time-out."""
    code = "TIMED_OUT"


ERRORS = {2: BadInput, 3: MachineFailed, 124: TimedOut}


def _each(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Options(Structure):
    _fields_ = [*_each(c_char_p, "name listen"), ("baud", c_uint),
                *_each(c_void_p, "context on_text"), ("on_line", OnLine), ("gives_up", c_void_p)]


class Core(Structure):
    _fields_ = [*_each(c_uint, "type general_counters fixed_counters"), ("can_gate", c_bool)]


class Vm(Structure):
    _fields_ = [("name", c_char_p), ("memory", c_uint64), ("telemetry", c_bool),
                ("vcpu_count", c_uint), ("cores", POINTER(c_uint)),
                *_each(c_uint, "state outcome starts"), ("description", c_char_p)]


class Info(Structure):
    _fields_ = [*_each(c_uint, "vendor family model stepping"),
                *_each(c_char_p, "brand mitigations lab"), ("nested", c_bool),
                *_each(c_uint64, "tsc_khz interval_ms tsc"), *_each(c_uint, "core_count vm_count"),
                ("cores", POINTER(Core)), ("vms", POINTER(Vm))]


class Event(Structure):
    _fields_ = [*_each(c_char_p, "name generic note"), ("selector", c_uint64 * 2),
                *_each(c_bool, "guest host joins_group"), ("source", c_uint8),
                ("asks_precision", c_bool)]


class Events(Structure):
    _fields_ = [("count", c_uint), ("list", POINTER(Event))]


class SetInfo(Structure):
    _fields_ = [("events", POINTER(Events)), ("multiplexed", c_bool), ("note", c_char_p),
                *_each(POINTER(c_bool), "gated corrected")]


class Count(Structure):
    _fields_ = [*_each(c_uint64, "value count raw counted enabled"), ("coverage", c_double)]


class Reason(Structure):
    _fields_ = [*_each(c_uint64, "exits tsc"), ("host", POINTER(Count)),
                ("times", POINTER(c_uint64))]


class VcpuRow(Structure):
    _fields_ = [*_each(c_uint, "core vm vcpu"),
                *_each(c_uint64, "entries exits emulated guest_tsc host_tsc waiting_tsc"),
                *_each(POINTER(Count), "guest host"), ("reasons", POINTER(Reason))]


class Correction(Structure):
    _fields_ = [*_each(c_uint64, "raw_guest_tsc tsc_bound"), ("bounds", POINTER(c_uint64)),
                ("notes", c_uint)]


class CoreRow(Structure):
    _fields_ = [("core", c_uint), *_each(c_uint64, "elapsed_tsc work_tsc idle_tsc"),
                ("self", POINTER(Count)), ("whole", POINTER(c_uint64))]


class Reading(Structure):
    _fields_ = [*_each(c_uint, "event_count core_count vcpu_count"), ("cores", POINTER(CoreRow)),
                ("vcpus", POINTER(VcpuRow))]


class ConfigOptions(Structure):
    _fields_ = [("size", c_size_t), ("file", c_char_p), ("settings", POINTER(c_char_p)),
                *_each(c_char_p, "kernel initrd append disk"), ("memory", c_uint64),
                ("vcpus", c_uint), *_each(POINTER(c_char_p), "program program_files"),
                ("own_regions", c_bool), *_each(POINTER(c_char_p), "writable environment"),
                ("warmups", c_uint), ("is_remote", c_bool), ("counts_from_marker", c_bool),
                *_each(POINTER(c_char_p), "files second_program")]


class Drop(Structure):
    _fields_ = [("kind", c_int), ("name", c_char_p), ("vm", c_int), ("count", c_uint64)]


TakeDrop = CFUNCTYPE(None, c_void_p, POINTER(Drop))


class ConfigVm(Structure):
    _fields_ = [*_each(c_char_p, "name kernel initrd disk append"), ("memory", c_uint64),
                ("vcpu_count", c_uint), ("cores", POINTER(c_uint)), ("autostart", c_bool)]


class ImageOptions(Structure):
    _fields_ = [("size", c_size_t), *_each(c_char_p, "output esp hypervisor"),
                *_each(c_bool, "removable force single")]


class ProgramOptions(Structure):
    _fields_ = [("size", c_size_t), *_each(c_bool, "takes_input stays"), ("on_output", OnOutput),
                ("context", c_void_p)]


class EmulatorOptions(Structure):
    _fields_ = [("size", c_size_t), ("machine", c_char_p), ("cores", c_uint),
                *_each(c_uint64, "memory buffer_bytes"), ("deterministic", c_bool),
                ("on_note", OnLine), ("program", POINTER(ProgramOptions))]


class ProgramResult(Structure):
    _fields_ = [("has_ended", c_bool), ("status", c_int), ("lost_bytes", c_uint64),
                ("console", c_char_p), ("elapsed_ns", c_uint64), ("had_host_files", c_bool),
                *_each(c_uint64, "file_requests fetched_files fetched_bytes writable_requests"),
                *_each(c_char_p, "fetched_example hidden_example")]


class CatalogEntry(Structure):
    _fields_ = [*_each(c_char_p, "name umask alias description note core_type table"),
                ("code", c_uint64), ("support", c_uint),
                *_each(c_bool, "has_code generic deprecated"),
                *_each(c_char_p, "category topic long_description uncore"), ("extra", c_uint64)]


class MetricOptions(Structure):
    _fields_ = [("size", c_size_t), *_each(c_char_p, "names events"),
                *_each(c_bool, "gated no_group no_merge")]


class Metric(Structure):
    _fields_ = [*_each(c_char_p, "name description long_description groups formula threshold unit "
                                 "core_type note"), *_each(c_bool, "available guest host")]


class MetricValue(Structure):
    _fields_ = [*_each(c_double, "value coverage"), ("note", c_char_p),
                *_each(c_bool, "available known has_threshold past_threshold")]


class Upload(Structure):
    _fields_ = [("path", c_char_p), *_each(c_uint64, "sent size"), ("was_there", c_bool)]


OnProgress = CFUNCTYPE(c_bool, c_void_p, POINTER(Upload))


class VmOptions(Structure):
    _fields_ = [("size", c_size_t), ("like", c_char_p), ("config", c_void_p),
                ("config_index", c_uint), *_each(c_char_p, "kernel initrd disk append"),
                ("memory", c_uint64), ("vcpu_count", c_uint), ("cores", POINTER(c_uint)),
                ("settings", POINTER(c_char_p)), ("flags", c_uint), ("on_progress", OnProgress),
                ("context", c_void_p)]


class StreamOptions(Structure):
    _fields_ = [("size", c_size_t), ("vm", c_char_p), ("cores", POINTER(c_uint)),
                ("core_count", c_uint), ("regions", c_bool), ("buffer_bytes", c_uint64),
                ("context", c_void_p)]


class ProbeScriptOptions(Structure):
    _fields_ = [("size", c_size_t), *_each(c_char_p, "text name"),
                ("arguments", POINTER(c_char_p)), ("vm", c_char_p),
                *_each(POINTER(c_char_p), "kernels symbols"), ("symfs", c_char_p),
                ("map_entries", c_uint), ("buffer_bytes", c_uint64), ("json", c_bool),
                ("context", c_void_p), *_each(OnLine, "on_output on_warning")]


class ProbeScriptInfo(Structure):
    _fields_ = [("point_count", c_uint), ("has_exited", c_bool), ("exit_status", c_int),
                ("waiting_bytes", c_uint64), ("map_count", c_uint)]


class StreamInfo(Structure):
    _fields_ = [("start_tsc", c_uint64), ("note", c_char_p),
                *_each(c_uint64, "lost waiting_bytes read_bytes"), ("events", POINTER(Events)),
                ("by_timer", c_bool), ("timer_cause", c_char_p), ("code_address", c_uint64),
                ("left_out", c_char_p)]


class Sample(Structure):
    _fields_ = [*_each(c_uint64, "tsc period"), *_each(c_uint, "place event core"), ("vm", c_int),
                *_each(c_uint, "vcpu run"), ("throttled", c_bool), ("depth", c_uint),
                ("addresses", POINTER(c_uint64)), *_each(c_uint64, "page_table lstar"),
                ("code_size", c_uint), ("code", POINTER(c_uint8)), ("data", POINTER(c_uint8)),
                ("data_size", c_size_t), ("data_is_cut", c_bool)]


class TraceRecord(Structure):
    _fields_ = [("tsc", c_uint64), *_each(c_uint, "core point field_mask"),
                ("fields", POINTER(c_uint64))]


class TableRow(Structure):
    _fields_ = [("point", c_uint), ("keys", POINTER(c_uint64)), *_each(c_uint64, "count sum"),
                ("bins", POINTER(c_uint64))]


OnSample = CFUNCTYPE(None, c_void_p, POINTER(Sample))
OnRecord = CFUNCTYPE(None, c_void_p, POINTER(TraceRecord))
OnRow = CFUNCTYPE(None, c_void_p, POINTER(TableRow))


class SamplerOptions(Structure):
    _fields_ = [("size", c_size_t), ("events", c_char_p), ("period", c_uint64),
                ("frequency", c_uint), *_each(c_bool, "callchains self"), ("on_sample", OnSample),
                ("flags", c_uint64)]


class Aggregation(Structure):
    _fields_ = [("size", c_size_t), ("key_count", c_uint), ("keys", c_uint * MAX_KEYS),
                ("value", c_uint), *_each(c_bool, "sum histogram")]


# The result, then the arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "status": (c_int,),
    "error": (c_char_p,),
    "error_code": (c_uint,),
    "error_name": (c_char_p, c_uint),
    "connect_with_key": (c_void_p, c_char_p, c_char_p, POINTER(Options)),
    "close": (None, c_void_p),
    "info": (POINTER(Info), c_void_p),
    "refresh": (c_bool, c_void_p),
    "start_vms": (c_bool, c_void_p),
    "command": (c_char_p, c_void_p, c_char_p),
    "input": (c_long, c_void_p, c_char_p, c_size_t),
    "wait": (c_int, c_void_p, c_int, c_int),
    "wait_for_vm": (c_bool, c_void_p, c_char_p, c_int),
    **dict.fromkeys(["vm_start", "vm_restart"], (c_bool, c_void_p, c_char_p, c_uint)),
    **dict.fromkeys(["vm_stop", "vm_pause", "vm_resume", "vm_send_nmi", "vm_request_report",
                     "vm_show_registers", "vm_show_screen", "vm_attach_console"],
                    (c_bool, c_void_p, c_char_p)),
    **dict.fromkeys(["vm_create", "vm_replace"], (c_bool, c_void_p, c_char_p, POINTER(VmOptions))),
    "vm_destroy": (c_bool, c_void_p, c_char_p),
    "vm_output": (c_char_p, c_void_p),
    "set_open": (c_void_p, c_void_p, c_char_p, c_uint),
    "set_attach_vm": (c_bool, c_void_p, c_char_p),
    "set_attach_cores": (c_bool, c_void_p, POINTER(c_uint), c_uint),
    "set_start": (c_bool, c_void_p),
    "set_stop": (c_bool, c_void_p),
    "set_close": (None, c_void_p),
    "set_info": (POINTER(SetInfo), c_void_p),
    "set_read": (POINTER(Reading), c_void_p, c_uint),
    "reason_name": (c_char_p, c_uint),
    "reading_between": (POINTER(Reading), POINTER(Reading), POINTER(Reading)),
    "reading_correction": (POINTER(Correction), POINTER(Reading), c_uint),
    "reading_free": (None, POINTER(Reading)),
    "total": (Count, POINTER(Reading), c_uint, c_uint),
    "config_open": (c_void_p, POINTER(ConfigOptions)),
    "config_close": (None, c_void_p),
    "config_vm": (POINTER(ConfigVm), c_void_p, c_uint),
    "config_text": (c_char_p, c_void_p),
    "config_write_image": (c_char_p, c_void_p, POINTER(ImageOptions)),
    "emulator_open": (c_void_p, c_void_p, POINTER(EmulatorOptions), POINTER(Options)),
    "emulator_boot": (c_void_p, c_void_p),
    "program_serve": (c_bool, c_void_p, c_char_p, c_void_p, POINTER(ProgramOptions)),
    "program_take_result": (POINTER(ProgramResult), c_void_p),
    "emulator_close": (None, c_void_p),
    "catalog_open": (c_void_p, c_void_p),
    "catalog_for_cpu": (c_void_p, c_char_p, c_char_p),
    "catalog_entry": (POINTER(CatalogEntry), c_void_p, c_uint),
    "catalog_close": (None, c_void_p),
    "catalog_add_tables": (c_bool, c_void_p),
    "catalog_metric": (POINTER(Metric), c_void_p, c_uint),
    "metrics_open": (c_void_p, c_void_p, POINTER(MetricOptions)),
    "metrics_close": (None, c_void_p),
    "metrics_events": (c_char_p, c_void_p),
    "metric": (POINTER(Metric), c_void_p, c_uint),
    "metric_compute": (MetricValue, c_void_p, c_uint, POINTER(Events), POINTER(Reading), c_uint),
    "sampler_open": (c_void_p, c_void_p, POINTER(StreamOptions), POINTER(SamplerOptions)),
    "tracer_open": (c_void_p, c_void_p, POINTER(StreamOptions), OnRecord),
    "tracer_add": (c_bool, c_void_p, c_uint, POINTER(Aggregation)),
    "tracer_read_table": (c_bool, c_void_p, OnRow),
    "point_name": (c_char_p, c_uint),
    "field_name": (c_char_p, c_uint),
    "value_name": (c_char_p, c_uint, c_uint64),
    "stream_start": (c_bool, c_void_p),
    "stream_stop": (c_bool, c_void_p),
    "stream_read": (c_bool, c_void_p),
    "stream_close": (None, c_void_p),
    "stream_info": (POINTER(StreamInfo), c_void_p),
    "read_topology": (c_bool, c_void_p, c_int, POINTER(c_uint)),
    "read_drops": (c_bool, c_void_p, TakeDrop, c_void_p),
    "working_set": (c_bool, c_void_p, c_char_p, POINTER(c_uint64), POINTER(c_uint64)),
}

_PROBE_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "probe_script_open": (c_void_p, c_void_p, POINTER(ProbeScriptOptions)),
    **dict.fromkeys(["probe_script_start", "probe_script_read", "probe_script_finish"],
                    (c_bool, c_void_p)),
    "probe_script_info": (POINTER(ProbeScriptInfo), c_void_p),
    "probe_script_close": (None, c_void_p),
}


def _find_library() -> str:
    """The one that was installed with this package, or its source tree's, or the system's."""
    package = Path(__file__).resolve().parent
    places = [package / "libtally.so", package / "../../../build/libtally.so"]
    return next((str(place) for place in places if place.exists()), "libtally.so.0")


def _load(path: str, functions: Mapping[str, tuple[Any, ...]]) -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise Error(f"{error}; run make, or set TALLY_LIBRARY to libtally.so's path") from None
    for name, (result, *arguments) in functions.items():
        function = getattr(loaded, f"tally_{name}", None)
        if function is None:
            raise Error(f"{path} is older than this package: it has no tally_{name}()")
        function.restype, function.argtypes = result, arguments
    return loaded


@functools.cache
def library() -> ctypes.CDLL:
    return _load(os.environ.get("TALLY_LIBRARY") or _find_library(), _FUNCTIONS)


@functools.cache
def probe_library() -> ctypes.CDLL:
    """libtally-probe lies beside libtally."""
    first = library()._name
    folder = os.path.dirname(os.path.realpath(first)) if os.sep in first else ""
    return _load(os.path.join(folder, "libtally-probe.so.0"), _PROBE_FUNCTIONS)


def last_error() -> Error:
    error = ERRORS.get(library().tally_status(), Error)(decode(library().tally_error()))
    error.code = decode(library().tally_error_name(library().tally_error_code()))
    return error


def wrong_state(message: str) -> Error:
    error = BadInput(message)
    error.code = "STATE"
    return error


def check(result: Any) -> Any:
    """Passes on anything but false or NULL."""
    if not result:
        raise last_error()
    return result


def encode(text: Text | None) -> bytes | None:
    if text is not None and "\0" in os.fspath(text):
        raise BadInput(f"{text!r} holds a NUL")
    return None if text is None else os.fsencode(text)


def decode(text: bytes) -> str:
    return text.decode(errors="backslashreplace")


def decode_optional(text: bytes | None) -> str | None:
    return None if text is None else decode(text)


def unsigned(name: str, number: int, kind: Any = c_uint) -> int:
    """ctypes would wrap a number that does not fit."""
    if kind(number).value != number:
        raise BadInput(f"{name} cannot be {number}")
    return number


def sized(kind: type[Sized], /, **fields: object) -> Sized:
    """TALLY_OPTIONS()."""
    return kind(size=ctypes.sizeof(kind), **fields)


def strings(name: str, texts: Iterable[Text]) -> Any:
    """An array that ends with NULL."""
    if isinstance(texts, (str, os.PathLike)):
        raise BadInput(f"{name} is a list, such as [{os.fspath(texts)!r}]")
    encoded = [encode(text) for text in texts]
    return (c_char_p * (len(encoded) + 1))(*encoded)


def file_settings(**files: Texts | None) -> list[str]:
    """KEY=PATH for each, where a key may have one path or several."""
    return [f"{key}={os.fspath(path)}" for key, paths in files.items() if paths is not None
            for path in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]


def pairs(settings: Mapping[str, object] | None, first: Iterable[str] = ()) -> Any:
    """KEY=VALUE for each."""
    return strings("settings",
                   [*first, *(f"{key}={value}" for key, value in (settings or {}).items())])


@contextlib.contextmanager
def interrupts_noted_in(raised: list[BaseException]) -> Iterator[None]:
    """Python would raise Ctrl-C at the start of a callback, where ctypes swallows it."""
    if (threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: raised.append(KeyboardInterrupt()))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def core_list(cores: Iterable[int]) -> Any:
    numbers = [unsigned("a core", core) for core in cores]
    return (c_uint * len(numbers))(*numbers)


def event_list(events: str | Iterable[str] | None) -> bytes | None:
    return encode(events if events is None or isinstance(events, str) else ",".join(events))


def listed(function: Callable[[int], Any]) -> Iterator[Any]:
    """What a function gives for 0, 1, 2 and so on, until it gives NULL."""
    return itertools.takewhile(bool, map(function, itertools.count()))


@functools.cache
def names(kind: str) -> list[str]:
    """Of each reason, point or field."""
    return [decode(name) for name in listed(getattr(library(), f"tally_{kind}_name"))]


def histogram(bins: Any) -> dict[int, int]:
    """The bins that are not empty, by the least value of each."""
    return {index if index < 32 else (16 + index % 16) << (index // 16 - 1): count
            for index, count in enumerate(bins[:TIME_BINS] if bins else []) if count}


class Handle:
    """An object of the library's. It is closed when it is collected, or else at the end."""

    def __init__(self, pointer: int | None, closer: str, *needed: object) -> None:
        """What it has `needed`, such as callbacks and other handles, is kept until then."""
        self._as_parameter_ = c_void_p(check(pointer))
        self.close = weakref.finalize(self, self._close, closer, pointer, needed)

    @staticmethod
    def _close(closer: str, pointer: int | None, needed: object) -> None:
        getattr(library(), f"tally_{closer}")(pointer)
