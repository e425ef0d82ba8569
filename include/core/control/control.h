/* What the files of core/control/ share. All but control_start() run on the line's core. */
#pragma once

#include "core/vm.h"

/* Hands the serial line to its core, which starts the VMs. */
void control_start(const struct config *config);

/* supervisor.c sees each VM from its start to its final report. */
void supervisor_init(const struct config *config);
void supervisor_start(struct vm *vm, bool fresh_disk);
void supervisor_stop(struct vm *vm);
void supervisor_restart(struct vm *vm, bool fresh_disk);
void supervisor_request_report(struct vm *vm);
void supervisor_send_registers(struct vcpu *vcpu);
void supervisor_describe(const struct vm *vm, struct text *text);

/* Both return whether they have more to send. */
bool supervisor_watch(uint64_t now);
bool supervisor_feed_line(uint64_t now);
uint64_t supervisor_next_report(void);

/* console.c is the line editor, and commands.c what it runs. */
void console_receive(uint8_t byte);
void console_attach(struct vm *vm);
const struct vm *console_attached(void);
void command_run(char *line);

/* mpstat.c */
void mpstat_send(void);

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static inline void counter_describe(unsigned counter, struct text *text)
{
    text_add(text, "%scounter %u", counter < PMU_GENERAL_COUNTERS ? "" : "fixed ",
             counter % PMU_GENERAL_COUNTERS);
}
