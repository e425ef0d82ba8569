; void reader(struct meter *rdi, struct bucket *rsi), with one entry point for each number of slots.
; It has no branch, so that it adds the same to every entry. It changes only RAX, RCX and RDX.
%include "offsets.inc"

default rel
section .text

; Adds the gain of the reading in EDX:EAX to the bucket's field, and makes it the last reading.
; An NMI between the two labels may add to RAX.
%macro charge 2
.read%2:
    shl rdx, 32
    add rax, rdx
.used%2:
    sub rax, [rdi + METER_LAST + %1]
    add [rdi + METER_LAST + %1], rax
    add [rsi + %1], rax
%endmacro

global meter_read:function (meter_read_end - meter_read)
meter_read:
%assign slots ASM_PMU_COUNTERS
%rep ASM_PMU_COUNTERS
.slots%[slots]:
%assign slots slots - 1
    mov ecx, [rdi + METER_RDPMC_INDEX + 4 * slots]
    lfence ; RDPMC does not wait for earlier instructions, those of the slot before included
    rdpmc
    charge BUCKET_EVENTS + 8 * slots, %[slots]
%endrep
.slots0:
    rdtsc
    charge BUCKET_TSC, %[ASM_PMU_COUNTERS]
    lfence
    ret
meter_read_end:

section .data
align 8
global meter_readers
meter_readers:
%rep ASM_PMU_COUNTERS + 1
    dq meter_read.slots%[slots]
%assign slots slots + 1
%endrep

global meter_flights
meter_flights:
%assign slot 0
%rep ASM_PMU_COUNTERS + 1
    dq meter_read.read%[slot], meter_read.used%[slot]
%assign slot slot + 1
%endrep
