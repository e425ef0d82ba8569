/* Two cores and a VM that never runs, under the hypervisor's own sets, streams and arbiter. */
#pragma once

void idle_machine_start(void);

/* Lets events take their turns. */
void idle_machine_pass_time(void);

/* No memory, counter or core may still be a tool's. */
void idle_machine_expect_free(void);
