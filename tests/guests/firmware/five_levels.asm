; void enter_five_levels(const void *root), for code and a stack that lie below 4 GiB.
default rel
section .text

%define CODE_64 8
%define CODE_32 16
%define DATA 24
%define CR0_PG_BIT 31
%define CR4_LA57_BIT 12

global enter_five_levels:function hidden
enter_five_levels:
    lea rax, [.gdt]
    push rax
    push word 4 * 8 - 1
    lgdt [rsp]
    add rsp, 10
    mov eax, DATA
    mov ss, eax
    lea rsi, [.back]
    lea rax, [.compatible]
    push CODE_32
    push rax
    retfq
bits 32
.compatible:
    mov eax, cr0
    btr eax, CR0_PG_BIT
    mov cr0, eax
    mov ecx, cr4
    bts ecx, CR4_LA57_BIT
    mov cr4, ecx
    mov cr3, edi
    bts eax, CR0_PG_BIT
    mov cr0, eax
    push CODE_64
    push esi
    retf
bits 64
.back:
    mov esp, esp
    ret
align 8
.gdt:
    dq 0, 0x00af9b000000ffff, 0x00cf9b000000ffff, 0x00cf93000000ffff
