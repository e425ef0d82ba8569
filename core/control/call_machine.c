/* The operations on the machine as a whole. */
#include "core/control/operation.h"

#include "arch/x86/cpu/instructions.h"
#include "arch/x86/cpu/mitigations.h"
#include "core/observe/report.h"
#include "drivers/clock.h"
#include "telemetry/serial.h"

#define LONGEST_LEASE_MS (30 * 24 * 3600 * 1000UL)

static bool is_first_of_its_type(const struct pcpu *pcpu)
{
    for (unsigned i = 0; i < pcpu->number; i++)
        if (pcpus[i]->cpu.type == pcpu->cpu.type)
            return false;
    return true;
}

static void add_core_type(struct call *call, struct wire_list *types, const struct pcpu *pcpu)
{
    uint8_t bytes[REPORTED_EVENTS * sizeof(struct wire_default_event)];
    struct wire_writer store = {bytes, sizeof(bytes), 0, false};
    struct wire_list events = {0};

    for (enum default_event event = 0; event < REPORTED_EVENTS; event++) {
        const char *error = pcpu->pmu->event_error[event];

        WIRE_ADD(&events, &store, default_event, .name = wire_text(event_name(event)),
                 .selector = error ? 0 : pcpu->pmu->defaults[event].selector,
                 .note =
                     wire_text(error ?: event_meaning(&pcpu->cpu, pcpu->place.has_sibling, event)));
    }
    WIRE_ADD(types, &call->store, core_type, .type = pcpu->cpu.type, .events = events);
}

/* Rows and records name a VM by its place, so the place of one that is gone stays, with no name. */
static void add_vms(struct call *call, struct wire_list *list)
{
    struct session *session = call->session;
    const struct vm *vm;

    session_update_vms(session);
    for (unsigned index = 0; index < session->vm_count; index++) {
        struct wire_vm record = {0};

        if ((vm = vms[index])) {
            record = (struct wire_vm){wire_text(vm->config->name), vm->config->memory,
                                      vm->config->telemetry, .cores.count = vm->vcpu_count};
            for (unsigned i = 0; i < vm->vcpu_count; i++)
                record.cores.list[i] = vm->config->cores[i];
        }
        wire_list_add(list, &call->store, wire_vm_layout, &record);
    }
}

DEFINE_OPERATION(hello)
{
    struct session *session = call->session;
    const struct cpu_model *cpu = &link_pcpu->cpu;
    const struct pcpu *pcpu;
    char brand[CPU_BRAND_BYTES];

    session->lease_ticks = MIN(request->lease_ms, LONGEST_LEASE_MS) * clock_khz();
    for (size_t i = 0; i < MAX_TOOL_NAME; i++) {
        char c = request->name.chars[MIN(i, request->name.length)];

        session->name[i] = (char)(c && (c < ' ' || c > '~') ? '?' : c);
    }
    cpu_brand(brand);
    *result = (struct wire_hello_result){
        .tsc_khz = clock_khz(),
        .vendor = cpu->vendor == VENDOR_INTEL ? TALLY_INTEL : TALLY_AMD,
        .family = cpu->family,
        .model = cpu->model,
        .stepping = cpu->stepping,
        .brand = wire_text(brand),
        .nested = cpu_is_nested(),
        .mitigations = mitigations_name(mitigations.chosen),
        .interval_ms = supervisor_interval_ms(),
        .store_window = session->tool.link->store_window,
    };
    for_each_pcpu (pcpu)
        WIRE_ADD(&result->cores, &call->store, core, .type = pcpu->cpu.type,
                 .counters = pcpu->pmu->usable, .can_gate = pcpu->pmu->can_gate);
    for_each_pcpu (pcpu)
        if (is_first_of_its_type(pcpu))
            add_core_type(call, &result->core_types, pcpu);
    add_vms(call, &result->vms);
    return true;
}

static struct wire_vm_status status_of(const struct vm *vm)
{
    static const enum tally_vm_state states[] = {
        [VM_OFF] = TALLY_VM_OFF,         [VM_LOADING] = TALLY_VM_STARTING,
        [VM_RUNNING] = TALLY_VM_RUNNING, [VM_PAUSED] = TALLY_VM_PAUSED,
        [VM_ENDING] = TALLY_VM_ENDING,   [VM_ENDED] = TALLY_VM_ENDING,
    };
    enum vm_state state = vm_state(vm);
    bool ended = (state == VM_OFF || state == VM_ENDED) && vm->ending.length;
    struct wire_vm_status status = {
        .state = state == VM_OFF && supervisor_will_start(vm) ? TALLY_VM_STARTING : states[state],
        .outcome = ended ? vm->outcome : TALLY_VM_NO_OUTCOME,
        .starts = vm->starts};

    supervisor_describe(vm, &status.description);
    return status;
}

DEFINE_OPERATION(status)
{
    result->tsc = tsc_read();
    result->changed_vms = session_changed_vms(call->session);
    for (unsigned index = 0; index < call->session->vm_count; index++) {
        const struct vm *vm = session_vm(call->session, index);
        struct wire_vm_status status =
            vm ? status_of(vm)
               : (struct wire_vm_status){TALLY_VM_OFF, TALLY_VM_NO_OUTCOME, 0,
                                         wire_text("destroyed")};

        result->halted_vms |= vm && vm_is_halted_for_good(vm) ? BIT(index) : 0;
        wire_list_add(&result->vms, &call->store, wire_vm_status_layout, &status);
    }
    return true;
}

DEFINE_OPERATION(reset)
{
    struct pcpu *pcpu;

    for_each_pcpu (pcpu)
        report_reset(pcpu);
    serial_say("all totals start again from 0");
    return true;
}

DEFINE_OPERATION(topology)
{
    for (unsigned i = 0; i < pcpu_count; i++) {
        const struct cpu_topology *place = &pcpus[i]->place;

        WIRE_ADD(&result->cores, &call->store, place, place->physical_core, place->second_cache,
                 place->last_cache, place->die, place->package, pcpus[i]->node);
    }
    return true;
}
