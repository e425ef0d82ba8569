/* INS and OUTS. Each exit moves one element, so a long string cannot hold the core. */
#include "arch/x86/guest/exits.h"

#include "arch/x86/guest/state.h"
#include "arch/x86/registers.h"

#define USER_LEVEL 3

static bool is_canonical(gva_t address)
{
    return (gva_t)((int64_t)(address << 16) >> 16) == address;
}

static gva_t linear_address(struct vcpu *vcpu, enum code_size code_size, enum segment segment,
                            uint64_t offset)
{
    uint64_t base = backend->get_segment(vcpu, segment).base;

    if (code_size != CODE_64)
        return (uint32_t)(base + offset);
    return segment >= FS ? base + offset : offset;
}

/* Finds each byte of the element, which may cross a page. False if the guest got a fault. */
static bool locate(struct vcpu *vcpu, gva_t address, unsigned size, bool write, uint8_t **bytes)
{
    struct guest_paging paging = guest_paging_state(vcpu);
    struct guest_access access = {write, guest_level(vcpu) == USER_LEVEL,
                                  backend->get(vcpu, GUEST_RFLAGS) & RFLAGS_AC};
    uint32_t error_code;
    gpa_t physical;

    for (unsigned i = 0; i < size; i++) {
        if (!is_canonical(address + i)) {
            guest_raise(vcpu, VECTOR_GENERAL_PROTECTION, 0);
            return false;
        }
        if (!guest_paging_access(&vcpu->vm->memory, &paging, address + i, access, &physical,
                                 &error_code)) {
            backend->set(vcpu, GUEST_CR2, address + i);
            guest_raise(vcpu, VECTOR_PAGE_FAULT, error_code);
            return false;
        }
        bytes[i] = guest_memory_at(&vcpu->vm->memory, physical, 1);
    }
    return true;
}

/* Where there is no RAM, reads give all ones and writes vanish. */
static void transfer(struct vcpu *vcpu, uint16_t port, unsigned size, bool in, uint8_t **bytes)
{
    uint32_t value = in ? guest_port_read(vcpu, port, size) : 0;

    for (unsigned i = 0; i < size; i++) {
        if (!in)
            value |= (uint32_t)(bytes[i] ? *bytes[i] : UINT8_MAX) << i * 8;
        else if (bytes[i])
            *bytes[i] = (uint8_t)(value >> i * 8);
    }
    if (!in)
        guest_port_write(vcpu, port, size, value);
}

void exit_port_string(struct vcpu *vcpu, uint16_t port, unsigned size, bool in, unsigned length)
{
    struct instruction_bytes code = guest_fetch(vcpu);
    uint64_t *pointer = &vcpu->gprs[in ? RDI : RSI], *count = &vcpu->gprs[RCX], mask;
    uint8_t *bytes[sizeof(uint32_t)];
    struct prefixes prefixes;

    if (!decode_prefixes(&code, &prefixes))
        return; /* another vCPU has unmapped it: the guest will find out when it tries again */
    mask = BITS(prefixes.address_bytes * 8 - 1, 0);
    if (!prefixes.repeat || *count & mask) {
        bool down = backend->get(vcpu, GUEST_RFLAGS) & RFLAGS_DF;

        if (!locate(
                vcpu,
                linear_address(vcpu, code.code_size, in ? ES : prefixes.segment, *pointer & mask),
                size, in, bytes))
            return;
        transfer(vcpu, port, size, in, bytes);
        gpr_write(pointer, prefixes.address_bytes, down ? *pointer - size : *pointer + size);
        if (prefixes.repeat)
            gpr_write(count, prefixes.address_bytes, *count - 1);
    }
    if (!prefixes.repeat || !(*count & mask))
        backend->skip(vcpu, length);
}
