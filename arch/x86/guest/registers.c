#include "arch/x86/guest/registers.h"

#include "arch/x86/cpu/msr.h"
#include "arch/x86/guest/run.h"
#include "arch/x86/guest/state.h"
#include "core/lib/string.h"

/* What POPF changes at level 0. */
#define RFLAGS_WRITABLE (RFLAGS_CF | RFLAGS_PF | RFLAGS_AF | BITS(14, 6) | RFLAGS_AC | BIT(21))

/* For a CPU that stores none (SDM vol. 1, "Guidelines for Writing to the MXCSR Register"). */
#define DEFAULT_MXCSR_MASK 0xffbf

struct fxsave_area {
    uint8_t x87[24];
    uint32_t mxcsr, mxcsr_mask;
    uint8_t registers[480];
} ALIGNED(16);

static void fxsave(struct fxsave_area *area)
{
    memset(area, 0, sizeof(*area));
    __asm__ volatile("fxsave64 %0" : "+m"(*area));
}

void guest_registers_get(struct vcpu *vcpu, struct tally_registers *registers)
{
    struct guest_paging paging;
    struct fxsave_area area;

    memset(registers, 0, sizeof(*registers));
    if (!guest_load_state(vcpu))
        return;
    memcpy(registers->gprs, vcpu->gprs, sizeof(registers->gprs));
    registers->gprs[RSP] = backend->get(vcpu, GUEST_RSP);
    registers->rip = backend->get(vcpu, GUEST_RIP);
    registers->rflags = backend->get(vcpu, GUEST_RFLAGS) & ~RFLAGS_RF;
    fxsave(&area);
    memcpy(registers->fxsave, &area, sizeof(area));
    paging = guest_paging_state(vcpu);
    registers->paging = (struct tally_paging){paging.cr0, paging.cr3, paging.cr4, paging.efer};
    for (unsigned which = 0; which < SEGMENT_COUNT; which++)
        registers->selectors[which] = backend->get_segment(vcpu, which).selector;
    registers->fs_base = backend->get_segment(vcpu, FS).base;
    registers->gs_base = backend->get_segment(vcpu, GS).base;
    registers->cr2 = backend->get(vcpu, GUEST_CR2);
    registers->lstar = backend->lstar ? backend->lstar(vcpu) : msr_read(MSR_LSTAR);
    registers->gdt_base = backend->get_segment(vcpu, GDTR).base;
    registers->gdt_limit = backend->get_segment(vcpu, GDTR).limit;
    registers->idt_base = backend->get_segment(vcpu, IDTR).base;
    registers->idt_limit = backend->get_segment(vcpu, IDTR).limit;
}

/*
 * An entry needs IF in the shadow of STI and to inject an interrupt, and TF in a shadow that has
 * put off a single step (SDM vol. 3, "Checks on the Guest State Area").
 */
static bool clears_flag_in_use(struct vcpu *vcpu, uint64_t rflags)
{
    const unsigned both = BLOCKS_INTERRUPTS | BLOCKS_NMI;

    return backend->get(vcpu, GUEST_RFLAGS) & ~rflags & (RFLAGS_IF | RFLAGS_TF) &&
           (backend->blocks(vcpu) & both) == both;
}

bool guest_registers_set(struct vcpu *vcpu, const struct tally_registers *registers)
{
    struct fxsave_area area;
    uint32_t mxcsr_mask;
    uint64_t kept_flags;

    if (!guest_load_state(vcpu))
        return false;
    fxsave(&area);
    mxcsr_mask = area.mxcsr_mask ?: DEFAULT_MXCSR_MASK;
    memcpy(&area, registers->fxsave, sizeof(area));
    if (area.mxcsr & ~mxcsr_mask || clears_flag_in_use(vcpu, registers->rflags) ||
        (guest_code_size(vcpu) == CODE_64 ? !address_is_canonical(registers->rip)
                                          : registers->rip > UINT32_MAX))
        return false;
    __asm__ volatile("fxrstor64 %0" : : "m"(area));
    memcpy(vcpu->gprs, registers->gprs, sizeof(registers->gprs));
    backend->set(vcpu, GUEST_RSP, registers->gprs[RSP]);
    kept_flags = backend->get(vcpu, GUEST_RFLAGS) & ~RFLAGS_WRITABLE;
    /* A halt, and a breakpoint that has been passed, belong to the place that it leaves. */
    if (registers->rip != backend->get(vcpu, GUEST_RIP)) {
        kept_flags &= ~RFLAGS_RF;
        guest_of(vcpu)->run.step.is_due = false;
        guest_of(vcpu)->run.activity = VCPU_ACTIVE;
        backend->set(vcpu, GUEST_RIP, registers->rip);
    }
    backend->set(vcpu, GUEST_RFLAGS, kept_flags | (registers->rflags & RFLAGS_WRITABLE));
    return true;
}

void guest_wake_for_step(struct vcpu *vcpu)
{
    struct run_state *run = &guest_of(vcpu)->run;

    if (run->activity == VCPU_HALTED && !(run->halt_blocks & BLOCKS_INTERRUPTS))
        run->activity = VCPU_ACTIVE;
}
