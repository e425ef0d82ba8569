; Descriptor tables, page tables and stacks.

GATE_OPEN     equ 0xee00 ; an interrupt gate that ring 3 may use
TSS_AVAILABLE equ 0x89

%macro gate 2 ; vector, handler
    times idt + 16 * %1 - $ db 0
    dw address(%2) & 0xffff, KERNEL_CS, GATE_OPEN, address(%2) >> 16
    dq 0
%endmacro

%macro page_table 1
    align PAGE_BYTES, db 0
%1:
%endmacro

page_table pml4
    dq pdpt + PAGE_OPEN
page_table pdpt
    dq low_directory + PAGE_OPEN, 0, 0, apic_directory + PAGE_OPEN
page_table low_directory
    dq PAGE_LARGE + PAGE_OPEN, scattered_table + PAGE_OPEN
page_table scattered_table
    dq first_page + PAGE_OPEN, second_page + PAGE_OPEN, third_page + PAGE_OPEN
page_table apic_directory
    times APIC / LARGE_PAGE_BYTES % 512 dq 0
    dq APIC + PAGE_LARGE + PAGE_OPEN
    align PAGE_BYTES, db 0

idt:
    gate VECTOR_DE, on_fault
    gate VECTOR_DB, on_debug
    gate VECTOR_BP, on_software
    gate VECTOR_UD, on_fault
    gate VECTOR_GP, on_fault_with_code
    gate VECTOR_PF, on_fault_with_code
    gate VECTOR_SOFTWARE, on_software
    gate VECTOR_LEAVE, on_leave
    gate VECTOR_TIMER, on_timer
    gate VECTOR_IPI, on_ipi
idt_pointer:
    dw $ - idt - 1
    dq idt

align 8, db 0
gdt:
    flat_descriptors
    dw TSS_BYTES - 1, address(tss) & 0xffff
    db address(tss) >> 16, TSS_AVAILABLE, 0, 0
    dq 0
gdt_pointer:
    dw $ - gdt - 1
    dd gdt

long_mode_pointer:
    dd long_mode
    dw KERNEL_CS
tss_selector:
    dw TSS_SELECTOR

align 64, db 0
tss:
    dd 0
    dq kernel_stack
    times tss + TSS_BYTES - $ db 0

align 64, db 0
scratch:
    times 256 db 0
user_stack:
    times 256 db 0
kernel_stack:
