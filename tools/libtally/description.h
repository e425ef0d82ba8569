/* What the hypervisor says about its machine and its VMs. */
#pragma once

#include "core/lib/config.h"
#include "core/lib/frame.h"
#include "cpu.h"
#include "tally/tally.h"

struct description {
    struct tally_info info; /* it points into what follows the CPU */
    struct cpu cpu;

    char brand[TEXT_CAPACITY], mitigations[TEXT_CAPACITY];
    struct tally_core cores[MAX_CORES];
    struct tally_vm vms[MAX_VMS];
    struct {
        char name[MAX_VM_NAME + 1], state[TEXT_CAPACITY];
        unsigned cores[MAX_VM_VCPUS];
    } vm_details[MAX_VMS];
};

/* The results of HELLO, into a zeroed one, and of STATUS. A bad one sets the reader's `overrun`. */
void description_read_hello(struct description *description, struct wire_reader *in);
void description_read_status(struct description *description, struct wire_reader *in);
