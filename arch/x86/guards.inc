; The mitigations that the guarded stubs carry out. Their branches depend only on what was chosen at
; start-up, so the stubs still cost the same on every entry. All have the vCPU in RBX, and may change
; RAX, RCX and RDX.

extern mitigations

RETURN_STACK_ENTRIES equ 32
HISTORY_ROUNDS       equ 128 ; of two taken branches; the longest known history holds 194

%macro unless_chosen_go_to 2
    test dword [mitigations + MITIGATIONS_CHOSEN], %1
    jz %2
%endmacro

%macro write_msr 2 ; number, and a value of 32 bits
    mov ecx, %1
    mov eax, %2
    xor edx, edx
    wrmsr
%endmacro

; A return that is predicted from one of these entries runs into a trap.
%macro push_return_entries 1
    %rep %1
    call $ + 6
    int3
    %endrep
    add rsp, 8 * %1
%endmacro

; This must come before the first indirect branch or return.
%macro guard_exit 0
    unless_chosen_go_to ASM_FILL_RETURN_STACK, %%filled
    push_return_entries RETURN_STACK_ENTRIES
%%filled:
    unless_chosen_go_to ASM_RETIRE_ONE_CALL, %%retired
    push_return_entries 1
%%retired:
    unless_chosen_go_to ASM_SWITCH_SPEC_CTRL, %%switched
    mov ecx, ASM_MSR_SPEC_CTRL
    rdmsr
    mov [rbx + VCPU_SPEC_CTRL], eax
    ; Without enhanced IBRS it is the write that protects, even if the bit was set already.
    write_msr ASM_MSR_SPEC_CTRL, [mitigations + MITIGATIONS_SPEC_CTRL]
%%switched:
    unless_chosen_go_to ASM_IBPB_AFTER_EXIT, %%barred
    write_msr ASM_MSR_PRED_CMD, ASM_PRED_CMD_IBPB
%%barred:
    unless_chosen_go_to ASM_CLEAR_BRANCH_HISTORY, %%cleared
    mov ecx, HISTORY_ROUNDS
%%again:
    jmp %%count
    int3
%%count:
    dec ecx
    jnz %%again
%%cleared:
    lfence
%endmacro

; No indirect branch or return may follow this.
%macro guard_entry 0
    unless_chosen_go_to ASM_FLUSH_L1D, %%flushed
    write_msr ASM_MSR_FLUSH_CMD, ASM_FLUSH_CMD_L1D
%%flushed:
    unless_chosen_go_to ASM_SWITCH_SPEC_CTRL, %%switched
    write_msr ASM_MSR_SPEC_CTRL, [rbx + VCPU_SPEC_CTRL]
%%switched:
    ; Only the guest's own registers are loaded after it. Only its form with memory clears buffers.
    unless_chosen_go_to ASM_CLEAR_BUFFERS, %%cleared
    verw [host_data_selector]
%%cleared:
%endmacro

section .rodata
host_data_selector:
    dw ASM_HOST_DS
