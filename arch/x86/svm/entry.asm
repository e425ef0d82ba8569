; void svm_loop(struct vcpu *vcpu, struct bucket *bucket)
%include "offsets.inc"
%include "stubs.inc"

default rel
section .text

global svm_loop:function (svm_loop.end - svm_loop)
svm_loop:
    enter_loop
    mov rax, rsi
.enter:
    mov rsi, rax
    mov rax, [rbx + VCPU_GPRS]
    mov [rbx + VMCB_RAX], rax
    charge
    mov rax, rbx ; a vCPU starts with its VMCB, and the exit restores RAX
    each_gpr load_gpr
    vmrun
    each_gpr save_gpr
    mov rbx, rax
    lea rsi, [rbx + VCPU_GUEST_BUCKET]
    charge
    mov rax, [rbx + VMCB_RAX]
    mov [rbx + VCPU_GPRS], rax
    mov rdi, rbx
    call [rbx + VCPU_EXIT_HANDLER]
    test rax, rax
    jnz .enter
    leave_loop
.end:
