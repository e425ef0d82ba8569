/*
 * What scripts find out about a running Linux, from outside. All of it comes from a guest's memory,
 * so it may be nonsense, and its strings may hold any bytes. For tally's main thread.
 */
#pragma once

#include "kernel.h"
#include "tally/script.h"

#define COMM_BYTES         16
#define MAX_BUILD_ID_BYTES 20
#define MAX_ANCESTORS      16

/* The keys of TALLY_HOOK_TASK that stand for no process. No task has either. */
#define TASK_KEY_EARLY_BOOT 0
#define TASK_KEY_IDLE       1

/* Any other key ends in its task's TID. See key_of() in scripts/current.bt. */
#define TASK_KEY_ID(key) ((key)&BITS(21, 0))

/* What a sample is to carry beside its task, its process's mappings and the kernel's modules. */
struct sample_wishes {
    bool stacks;
    unsigned user_stack_bytes; /* at most; 0 for a default that nearly always reaches main() */
};

/* The scripts for one VM, and the memory of what they have sent. */
struct linux_scripts;

/*
 * With `wishes` it has TALLY_HOOK_SAMPLE, and otherwise TASK and SWITCH. In TASK, PARENT is the
 * parent's PROCESS key, and the key is TALLY_TASK_OTHERS if the guest runs another kernel. NULL if
 * the kernel lacks BTF or something else that they need.
 */
struct linux_scripts *linux_scripts_create(const struct kernel *kernel,
                                           const struct sample_wishes *wishes, struct text *cause);
void linux_scripts_free(struct linux_scripts *scripts);
const struct tally_script *linux_script(const struct linux_scripts *scripts);

/* The text that defines the scripts' constants, for g_free(). Either argument may be NULL. */
char *linux_script_constants(const struct kernel *kernel, const struct sample_wishes *wishes);

/* For any other guest: TASK gives its page tables' root as KEY, PROCESS and COMM, and PID is 0. */
const struct tally_script *address_space_script(void);

struct guest_task {
    uint64_t process; /* a key, since PIDs are used again */
    uint32_t pid, tid;
    char comm[COMM_BYTES + 1];
};

/* An executable one. */
struct guest_mapping {
    uint64_t start, end, offset;
    const char *path; /* as the process would name it, "[vdso]", or "" for anonymous memory */
    uint64_t inode, file_size;
    unsigned build_id_size; /* 0 if the file's first page is not in the guest's memory */
    uint8_t build_id[MAX_BUILD_ID_BYTES];
};

struct guest_module {
    uint64_t start, size; /* of its code */
    const char *name;
    unsigned build_id_size;
    uint8_t build_id[MAX_BUILD_ID_BYTES];
};

/* As DWARF numbers them: RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8 to R15, and RIP. */
#define DWARF_REGISTERS 17

struct guest_stack {
    uint64_t address;
    struct blob bytes;
};

/* It lasts until the next sample is decoded. */
struct linux_sample {
    struct guest_task task; /* all zeroes in early boot */
    uint64_t exec_id;       /* differs after each exec */
    uint64_t slide;
    bool kernel_differs; /* from the one in the file, so nothing else is known */

    /* Each list is there only when this core first sees it, and when it has changed. */
    bool has_mappings, has_modules;
    unsigned mapping_count, module_count, ancestor_count;
    const struct guest_mapping *mappings;
    const struct guest_module *modules;
    const struct guest_task *ancestors; /* at first sight and with the mappings; the parent first */

    /*
     * With `stacks`. In the kernel, `kernel_stacks` has the present stack and, if that is an
     * interrupt's, the task's too, and `user` holds what the task had when it entered the kernel.
     * `user_stack` begins up to 64 bytes below its stack pointer. While the core's buffer is nearly
     * full, a sample has neither flag.
     */
    bool in_kernel, has_user;
    uint64_t kernel[DWARF_REGISTERS], user[DWARF_REGISTERS];
    struct guest_stack kernel_stacks[2], user_stack;
};

/*
 * Takes every sample of that VM's, in the order in which they come, even one without data, since
 * that means that nothing has changed. NULL if it is not in the guest's own code.
 */
const struct linux_sample *linux_decode_sample(struct linux_scripts *scripts,
                                               const struct tally_sample *sample);
