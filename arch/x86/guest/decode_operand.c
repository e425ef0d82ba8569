/* The address that a ModRM byte names (SDM vol. 2A, tables 2-1 to 2-3). */
#include "arch/x86/guest/decode.h"

#define NO_GPR GPR_COUNT

struct address_form {
    enum gpr base, index;
    unsigned scale_shift, displacement_bytes;
    bool from_rip;
};

static struct address_form form_16(uint8_t modrm)
{
    static const enum gpr bases[] = {RBX, RBX, RBP, RBP, RSI, RDI, RBP, RBX};
    static const enum gpr indexes[] = {RSI, RDI, RSI, RDI, NO_GPR, NO_GPR, NO_GPR, NO_GPR};
    unsigned rm = MODRM_RM(modrm);

    if (MODRM_MOD(modrm) == MOD_NO_DISPLACEMENT && rm == RM_NO_BASE_16)
        return (struct address_form){NO_GPR, NO_GPR, 0, CODE_16, false};
    return (struct address_form){bases[rm], indexes[rm], 0, MODRM_MOD(modrm), false};
}

static struct address_form form_32(uint8_t modrm, uint8_t sib, uint8_t rex, bool long_mode)
{
    bool has_sib = MODRM_RM(modrm) == RM_SIB;
    unsigned mod = MODRM_MOD(modrm), base = MODRM_RM(has_sib ? sib : modrm);
    enum gpr index = MODRM_REG(sib) + (rex & REX_X ? R8 : 0);
    bool no_base = mod == MOD_NO_DISPLACEMENT && base == RM_NO_BASE;

    return (struct address_form){
        .base = no_base ? NO_GPR : base + (rex & REX_B ? R8 : 0),
        .index = has_sib && index != RSP ? index : NO_GPR,
        .scale_shift = MODRM_MOD(sib),
        .displacement_bytes = no_base || mod > MOD_BYTE_DISPLACEMENT ? CODE_32 : mod,
        .from_rip = no_base && !has_sib && long_mode,
    };
}

static uint64_t displacement(const uint8_t *bytes, unsigned count)
{
    uint64_t value = count && (int8_t)bytes[count - 1] < 0 ? UINT64_MAX : 0;

    while (count)
        value = value << 8 | bytes[--count];
    return value;
}

bool decode_memory_operand(const struct instruction_bytes *code, unsigned opcode_bytes,
                           const uint64_t gprs[GPR_COUNT], uint64_t rip,
                           struct memory_operand *operand)
{
    struct prefixes prefixes;
    struct address_form form;
    unsigned at;
    uint8_t modrm;

    if (!decode_prefixes(code, &prefixes) || (at = prefixes.length + opcode_bytes) >= code->count)
        return false;
    modrm = code->bytes[at++];
    if (prefixes.address_bytes == CODE_16) {
        form = form_16(modrm);
    } else {
        form = form_32(modrm, at < code->count ? code->bytes[at] : 0, prefixes.rex,
                       code->code_size == CODE_64);
        at += MODRM_RM(modrm) == RM_SIB;
    }
    operand->length = at + form.displacement_bytes;
    if (operand->length > code->count || MODRM_MOD(modrm) == MOD_REGISTER)
        return false;
    operand->gpr = MODRM_REG(modrm) + (prefixes.rex & REX_R ? R8 : 0);
    operand->segment =
        !prefixes.has_segment && (form.base == RBP || form.base == RSP) ? SS : prefixes.segment;
    operand->offset = displacement(code->bytes + at, form.displacement_bytes) +
                      (form.from_rip ? rip + operand->length : 0) +
                      (form.base == NO_GPR ? 0 : gprs[form.base]) +
                      (form.index == NO_GPR ? 0 : gprs[form.index] << form.scale_shift);
    operand->offset &= BITS(prefixes.address_bytes * 8 - 1, 0);
    return true;
}
