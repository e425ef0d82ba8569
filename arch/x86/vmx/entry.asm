; void vmx_loop(struct vcpu *vcpu, struct bucket *bucket)
%include "offsets.inc"
%include "stubs.inc"

default rel
section .text
extern vmx_handle_refusal

global vmx_loop:function (vmx_exit_stub - vmx_loop)
vmx_loop:
    enter_loop
    mov eax, ASM_VMCS_HOST_RSP
    vmwrite rax, rsp
    mov rax, rsi
.enter:
    mov rsi, rax
    charge
    mov rax, rbx
    cmp byte [rax + VCPU_LAUNCHED], 0
    each_gpr load_gpr
    load_gpr rax, 0
    je .launch
    vmresume
    jmp .refused
.launch:
    vmlaunch
.refused:
    mov rdi, [rsp]
    call vmx_handle_refusal

global vmx_exit_stub:function (vmx_exit_stub.end - vmx_exit_stub)
vmx_exit_stub:
    push rax
    mov rax, [rsp + 8]
    each_gpr save_gpr
    pop qword [rax + VCPU_GPRS]
    mov rbx, rax
    lea rsi, [rbx + VCPU_GUEST_BUCKET]
    charge
    mov byte [rbx + VCPU_LAUNCHED], 1
    mov rdi, rbx
    call [rbx + VCPU_EXIT_HANDLER]
    test rax, rax
    jnz vmx_loop.enter
    leave_loop
.end:
