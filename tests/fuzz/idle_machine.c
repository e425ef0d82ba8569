#include "idle_machine.h"

#include "seams.h"

#include "arch/x86/cpu/registers.h"
#include "arch/x86/guest/vcpu.h"
#include "arch/x86/guest/vm.h"
#include "arch/x86/vdev/network.h"
#include "core/control/control.h"
#include "core/control/lifecycle.h"
#include "core/control/start.h"
#include "core/lib/frame.h"
#include "core/memory/allocator.h"
#include "core/observe/builtin.h"
#include "core/observe/counter_set.h"
#include "core/observe/counts.h"
#include "core/observe/report.h"
#include "core/runtime/panic.h"
#include "core/vm/backend.h"
#include "drivers/clock.h"
#include "drivers/uart.h"
#include "guest_test.h"

#define CORES       2
#define COUNTERS    BITS(3, 0)
#define VM_BYTES    (4 * MIB)
#define SPARE_BYTES MIB /* so little that tools often run out of it */
#define TSC_KHZ     1000

_Thread_local struct descriptors *thread_descriptors;
uint64_t test_tsc;
struct pcpu *pcpus[MAX_CORES + 1], *link_pcpu;
unsigned pcpu_count = CORES;
struct vm *vms[MAX_VMS];
uint64_t vm_indexes = 1;
struct mitigations mitigations;
const struct pmu_driver pmu_amd, pmu_intel;
const struct backend *backend =
    &(struct backend){.nested_ram = PTE_PRESENT, .nested_accessed = PTE_ACCESSED};

__asm__(".globl image_start, image_code, image_constants\n"
        "image_start: image_code: image_constants:");

static const uint8_t kernel[10];
static struct vm the_vm;
static uint64_t taken_bytes;

const uint16_t *guest_vm_screen(const struct vm *vm)
{
    static uint16_t cells[BOARD_SCREEN_ROWS * BOARD_SCREEN_COLUMNS];

    (void)vm;
    for (size_t i = 0; i < ARRAY_SIZE(cells); i++)
        cells[i] = (uint16_t)i;
    return cells;
}

bool network_get_status(unsigned vm_index, struct network_status *status)
{
    (void)vm_index, (void)status;
    return false;
}

/* From the heap, so that ASan knows each allocation's bounds and end. */
hpa_t memory_take(uint64_t size, uint64_t alignment, unsigned node)
{
    void *pages;

    (void)node;
    if (size > memory_free_bytes() || posix_memalign(&pages, alignment, size))
        return 0;
    taken_bytes += size;
    return (hpa_t)pages;
}

void *memory_allocate(size_t size, unsigned node)
{
    void *pages = (void *)memory_take(size, PAGE_BYTES, node);

    return pages ? memset(pages, 0, size) : NULL;
}

void memory_release(void *pages, size_t size)
{
    taken_bytes -= pages ? size : 0;
    free(pages);
}

uint64_t memory_free_bytes(void)
{
    return SPARE_BYTES - taken_bytes;
}

uint64_t memory_taken_bytes(void)
{
    return taken_bytes;
}

static counter_mask candidates(const struct pmu *pmu, uint64_t selector)
{
    return selector & BIT(8) ? BIT(selector % 4) : pmu->present;
}

static const char *check_event(const struct pmu *pmu, uint64_t selector)
{
    (void)pmu;
    return selector ? NULL : "it is no event";
}

static bool set_extra(uint32_t msr, uint64_t value)
{
    assert_true(msr == 0x1a6 || msr == 0x1a7 || msr == 0x3f7);
    return value < BIT(40);
}

static bool program(struct pmu *pmu, unsigned counter, uint64_t selector, uint64_t value)
{
    (void)selector;
    assert_true(pmu->present & BIT(counter) && value <= pmu_width_mask(pmu, counter));
    return true;
}

static void reload(const struct pmu *pmu, unsigned counter, uint64_t value)
{
    program((struct pmu *)pmu, counter, 0, value);
}

static void read_tsc(struct pmc_reader *reader, struct bucket *bucket)
{
    bucket->tsc += ++test_tsc - reader->last.tsc;
    reader->last.tsc = test_tsc;
}

pmc_read_function *const pmc_read_functions[PMU_COUNTERS + 1] = {[0 ... PMU_COUNTERS] = read_tsc};

void work_call(struct pcpu *pcpu, void (*run)(void *argument), void *argument)
{
    thread_descriptors = &pcpu->descriptors;
    run(argument);
    thread_descriptors = &link_pcpu->descriptors;
}

unsigned uart_room(void)
{
    return 1;
}

/* Text may hold no escape, and no frame may be damaged. */
void uart_send(uint8_t byte)
{
    static struct frame_decoder decoder;

    assert_int_not_equal(frame_decode(&decoder, byte), FRAME_DAMAGED);
    assert_int_not_equal(byte, '\033');
}

void uart_send_now(const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        uart_send((uint8_t)bytes[i]);
}

uint32_t clock_khz(void)
{
    return TSC_KHZ;
}

uint64_t clock_after_us(uint64_t microseconds)
{
    return test_tsc + microseconds;
}

void vm_use_table(struct vm *vm, const struct page_table *table)
{
    vm->nested_root = table ? (hpa_t)table->root : 0;
}

uint64_t clock_ticks_to_us(uint64_t ticks)
{
    return ticks;
}

const struct machine *hypervisor_machine(void)
{
    static const struct machine machine = {
        .config = {.vm_count = 1, .vms[0] = {"b", "kernel", .append = "", .vcpu_count = 1}},
        .files[0].kernel = {kernel, sizeof(kernel)}};

    return &machine;
}

void cpu_brand(char brand[CPU_BRAND_BYTES])
{
    *brand = '\0';
}

struct text mitigations_name(unsigned set)
{
    (void)set;
    return (struct text){0};
}

bool pmu_check(struct pmu *pmu, struct bucket *first)
{
    (void)pmu;
    (void)first;
    return true;
}

void panic(const char *cause)
{
    fail_msg("%s", cause);
    abort();
}

/* Any VM may be defined, so that the operations go as far as they can, but none is ever made. */
bool vm_check(const struct config_vm *config, const struct vm_files *files, const struct vm *old,
              struct vm_error *error)
{
    (void)old, (void)error;
    assert_true(*config->name && config->kernel && files->kernel.data && config->vcpu_count);
    for (unsigned slot = 0; slot < MAX_VM_FILES; slot++) {
        assert_int_equal(!config->paths[slot], !files->slots[slot].data);
        if (config->paths[slot] && slot > config_first_slot(config_slot_key(config, slot)))
            assert_non_null(config->paths[slot - 1]);
    }
    return true;
}

struct vm *supervisor_create(const struct config_vm *config, const struct vm_files *files,
                             struct vm_error *error)
{
    (void)config, (void)files;
    *error = (struct vm_error){.code = TALLY_ERROR_REFUSED};
    return NULL;
}

bool vm_change_state(struct vm *vm, enum vm_state from, enum vm_state to)
{
    return __atomic_compare_exchange_n(&vm->state, &from, to, false, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED);
}

/* These belong to guests that run and to real hardware. Here each does nothing, and gives 0. */
bool vm_can_start(const struct vm *vm, struct text *why_not)
{
    (void)vm, (void)why_not;
    return true;
}

DO_NOTHING("breakpoint_add, breakpoint_remove, breakpoint_set_clear, breakpoint_set_close,"
           "breakpoint_set_open, callchain_read_caller, callchain_stack_of, context_switch,"
           "test_pause");
DO_NOTHING("breakpoints_note_write, guest_hold_clock_back, guest_registers_get,"
           "guest_registers_set, guest_wake_for_step, watchpoint_add");
DO_NOTHING("interrupts_add_vm, interrupts_note_vm, interrupts_yield_to_observer,"
           "op_machine, known_loop_run, callchain_of_guest, callchain_of_host, op_reboot,"
           "cpu_is_nested, tlb_flush_async, tlb_flush_sync, smi_freq_read, smi_freq_since,"
           "lapic_unmask_lvt_pmc, calibration_update, nmi_clear_counts, panic_has_begun,"
           "guest_code_size, guest_level, pcpu_request_service,"
           "guest_paging_peek, guest_paging_state,"
           "pmu_test, report_scale, report_update_estimates, screen_write, op_selftest,"
           "uart_overruns, uart_fifo_us, supervisor_feed_serial, scheduler_count_wait,"
           "supervisor_describe, supervisor_interval_ms, supervisor_request_report,"
           "supervisor_restart, supervisor_send_registers, supervisor_stop,"
           "supervisor_destroy, supervisor_is_done_with, supervisor_rebuild,"
           "loader_is_linux, vcpu_poke, vm_discard_writes, vm_define,"
           "supervisor_skipped_reports, supervisor_will_start, vcpu_request, vm_note_marker, "
           "work_schedule");

/* Only the first core can gate. */
static void core_start(unsigned number)
{
    static const struct pmu_driver driver = {.candidates = candidates,
                                             .check_event = check_event,
                                             .program = program,
                                             .reload = reload,
                                             .set_extra = set_extra};
    static struct pcpu machine[CORES];
    static struct runqueue runqueues[CORES];
    static struct pmu pmus[CORES];
    static struct guest_vcpu guests[CORES];
    struct vcpu *vcpu = &guests[number].vcpu;
    struct pcpu *pcpu = pcpus[number] = &machine[number];

    *pcpu = (struct pcpu){.number = number,
                          .cpu = {VENDOR_AMD, 0x17},
                          .pmu = &pmus[number],
                          .runqueue = &runqueues[number]};
    *pcpu->pmu = (struct pmu){.driver = &driver,
                              .cpu = pcpu->cpu,
                              .general_width = 48,
                              .can_gate = !number,
                              .can_interrupt = true,
                              .present = COUNTERS,
                              .usable = COUNTERS};
    for (enum default_event event = 0; event < DEFAULT_EVENTS; event++)
        pcpu->pmu->defaults[event] = (struct event_request){
            .selector = event_define(&pcpu->cpu, event).code | EVTSEL_LEVELS, .counters = COUNTERS};
    guests[number].run.activity = VCPU_WAIT_FOR_SIPI;
    vcpu->vm = &the_vm;
    vcpu->pcpu = pcpu;
    vcpu->index = number;
    assert_true(counts_attach(pcpu) && report_attach(pcpu));
    runqueues[number].count = 1;
    the_vm.vcpus[number] = runqueues[number].vcpus[0] = vcpu;
    observers_call(pcpu, vcpu_add, vcpu);
    counts_replan(pcpu);
}

void idle_machine_start(void)
{
    static const struct config_vm config = {.name = "a",
                                            .kernel = "kernel",
                                            .memory = VM_BYTES,
                                            .vcpu_count = CORES,
                                            .cores = {0, 1},
                                            .telemetry = true};
    static uint8_t input[16];
    struct pcpu *pcpu;

    test_tsc = 0;
    the_vm.state = VM_RUNNING;
    if (vms[0]) {
        for_each_pcpu (pcpu)
            report_reset(pcpu);
        ring_init(&the_vm.console_input, input, sizeof(input));
        return;
    }
    the_vm.nested = (struct page_table){NULL, PTE_PRESENT, LARGE_PAGE_BYTES, 0};
    assert_true(page_table_map(&the_vm.nested, 0, GIB, VM_BYTES, PTE_PRESENT));
    vms[0] = &the_vm;
    the_vm.config = &config;
    the_vm.files = hypervisor_machine()->files;
    files_init();
    memory_renew(&the_vm.memory, 128 * KIB);
    memset(the_vm.memory.base + PAGE_BYTES, 1, 96 * KIB);
    the_vm.vcpu_count = CORES;
    the_vm.starts = the_vm.started_at = 1;
    ring_init(&the_vm.console_input, input, sizeof(input));
    for (unsigned i = 0; i < CORES; i++)
        core_start(i);
    taken_bytes = 0;
    link_pcpu = pcpus[0];
    thread_descriptors = &link_pcpu->descriptors;
}

void idle_machine_pass_time(void)
{
    struct pcpu *pcpu;

    test_tsc += 5UL * TSC_KHZ;
    for_each_pcpu (pcpu)
        observers_serve(pcpu);
}

void idle_machine_expect_free(void)
{
    const struct pcpu *pcpu;

    while (files_make_room(0))
        continue;
    the_vm.owner = NULL;
    assert_int_equal(taken_bytes, 0);
    assert_int_equal(the_vm.nested_root, 0);
    assert_null(the_vm.debugged_by);
    for_each_pcpu (pcpu)
        assert_false(observers_needs(pcpu) || pcpu->pmu->arbiter.clients ||
                     pcpu->runqueue->vcpus[0]->observed);
}
