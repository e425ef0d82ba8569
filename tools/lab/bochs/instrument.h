/*
 * The hooks that Bochs compiles in. All of Bochs includes this file, so a change to it costs a
 * full rebuild; a change to anything else in the lab costs a link.
 */
#ifndef LAB_BOCHS_INSTRUMENT_H
#define LAB_BOCHS_INSTRUMENT_H

class bxInstruction_c;

/* False until a counter first runs, so that firmware boots at full speed. */
extern bool lab_awake;

void lab_initialize(unsigned index);
void lab_reset(unsigned index, unsigned type);
void lab_decoded(bxInstruction_c *instruction, const Bit8u *bytes, bool is32, bool is64);
void lab_before(unsigned index, bxInstruction_c *instruction);
void lab_after(unsigned index, bxInstruction_c *instruction);
void lab_abandon(unsigned index);
void lab_interrupt(unsigned index);
void lab_access(unsigned index, bx_address linear, bx_phy_address physical, unsigned kind);
void lab_clflush(unsigned index, bx_phy_address physical);
void lab_cache_control(unsigned index);
void lab_tlb_control(unsigned index, unsigned what, bx_address address);
void lab_vmexit(unsigned index, Bit32u reason);

#define LAB_IF_AWAKE(call) (lab_awake ? (call) : (void)0)

#define BX_INSTR_INITIALIZE(cpu)                           lab_initialize(cpu)
#define BX_INSTR_RESET(cpu, type)                          lab_reset(cpu, type)
#define BX_INSTR_OPCODE(cpu, i, bytes, length, is32, is64) lab_decoded(i, bytes, is32, is64)
#define BX_INSTR_BEFORE_EXECUTION(cpu, i)                  LAB_IF_AWAKE(lab_before(cpu, i))
#define BX_INSTR_AFTER_EXECUTION(cpu, i)                   LAB_IF_AWAKE(lab_after(cpu, i))
#define BX_INSTR_EXCEPTION(cpu, vector, error)             LAB_IF_AWAKE(lab_abandon(cpu))
#define BX_INSTR_INTERRUPT(cpu, vector)                    LAB_IF_AWAKE(lab_interrupt(cpu))
#define BX_INSTR_LIN_ACCESS(cpu, linear, physical, length, type, kind)                             \
    LAB_IF_AWAKE(lab_access(cpu, linear, physical, kind))
#define BX_INSTR_CLFLUSH(cpu, linear, physical)     LAB_IF_AWAKE(lab_clflush(cpu, physical))
#define BX_INSTR_CACHE_CNTRL(cpu, what)             LAB_IF_AWAKE(lab_cache_control(cpu))
#define BX_INSTR_TLB_CNTRL(cpu, what, address)      lab_tlb_control(cpu, what, address)
#define BX_INSTR_VMEXIT(cpu, reason, qualification) lab_vmexit(cpu, reason)

#define BX_INSTR_INIT_ENV()
#define BX_INSTR_EXIT_ENV()
#define BX_INSTR_EXIT(...)
#define BX_INSTR_HLT(...)
#define BX_INSTR_MWAIT(...)
#define BX_INSTR_DEBUG_PROMPT()
#define BX_INSTR_DEBUG_CMD(...)
#define BX_INSTR_CNEAR_BRANCH_TAKEN(...)
#define BX_INSTR_CNEAR_BRANCH_NOT_TAKEN(...)
#define BX_INSTR_UCNEAR_BRANCH(...)
#define BX_INSTR_FAR_BRANCH(...)
#define BX_INSTR_HWINTERRUPT(...)
#define BX_INSTR_PREFETCH_HINT(...)
#define BX_INSTR_REPEAT_ITERATION(...)
#define BX_INSTR_PHY_ACCESS(...)
#define BX_INSTR_INP(...)
#define BX_INSTR_INP2(...)
#define BX_INSTR_OUTP(...)
#define BX_INSTR_WRMSR(...)

#endif
