/*
 * The exporter's metrics, in Prometheus's text format. docs/fleets.md lists them. For any thread.
 *
 * A series is a metric's name with its labels, and a sample is a line with a series and its value.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define METRICS(X)                                                                                 \
    X(UP, "up", "Whether the machine has answered in time.")                                       \
    X(INFO, "machine_info", "What the machine is.")                                                \
    X(CONNECTIONS, "connections_total", "Times that the exporter has connected to the machine.")   \
    X(VM_STATE, "vm_state", "1 for the state that the VM is in.")                                  \
    X(VM_FAILED, "vm_failed", "Whether the VM is off because it has failed.")                      \
    X(VM_STARTS, "vm_starts_total", "Times that the VM has been started.")                         \
    X(VM_MEMORY, "vm_memory_bytes", "The VM's memory.")                                            \
    X(VM_VCPUS, "vm_vcpus", "The VM's vCPUs.")                                                     \
    X(AVAILABLE, "event_available", "Whether the machine can count the event.")                    \
    X(EVENTS, "events_total", "Events in the guest, and in the hypervisor on its behalf.")         \
    X(BOUND, "event_error_bound_total", "How far the correction for VM entries may be off.")       \
    X(COVERAGE, "event_coverage_ratio", "The share of the last interval that had a counter.")      \
    X(VCPU_TIME, "vcpu_seconds_total", "A vCPU's time in the guest, in exits, or waiting.")        \
    X(CORE_TIME, "core_seconds_total", "A core's time idle, or in the hypervisor's own work.")     \
    X(EXITS, "exits_total", "VM exits, by reason.")                                                \
    X(EXIT_TIME, "exit_seconds_total", "Time spent in VM exits, by reason.")                       \
    X(EMULATED, "emulated_instructions_total", "Instructions that the hypervisor has emulated.")   \
    X(OUTPUT_BYTES, "dropped_output_bytes_total", "Output that the serial line had no room for.")  \
    X(INPUT_BYTES, "dropped_input_bytes_total", "Typed input that no guest has read.")             \
    X(INPUT_OVERRUNS, "input_overruns_total", "Times that typing came too fast for the UART.")     \
    X(RECORDS, "dropped_records_total", "Samples and trace records that tools have lost.")         \
    X(PROBE_LINES, "dropped_probe_lines_total", "Lines of output that probes have lost.")          \
    X(PROBE_UPDATES, "dropped_probe_updates_total", "Updates that probes' maps had no room for.")  \
    X(CONSOLE_BYTES, "vm_dropped_console_bytes_total", "Console output that the VM has lost.")     \
    X(REPORTS, "vm_dropped_reports_total", "Periodic reports of the VM that were skipped.")        \
    X(FRAMES, "vm_dropped_frames_total", "Network frames that were dropped, by cause.")

#define METRIC_ENUMERATOR(id, name, help) METRIC_##id,
enum metric {
    METRICS(METRIC_ENUMERATOR) METRIC_COUNT
};

/* Names and values in turn. */
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* For g_free(). `labels` follow the machine's, and may be NULL. Values may hold any bytes. */
char *metric_series(enum metric metric, const char *machine, const char *const *labels);

void sample_append(GString *samples, const char *series, double value);

/* For g_free(). Makes one file of several machines' samples, with each metric's together. */
char *metrics_merge(const char *const *samples, unsigned count);
