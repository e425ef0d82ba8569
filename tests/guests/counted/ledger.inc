; Macros that count a guest's instructions as it is assembled.
;
; The guest is code that runs once, and blocks. The Nth 32-bit word of its Multiboot module says how
; often the Nth block runs. The image ends with a zero byte and the ledger, in JSON:
; {"NAME": [instructions, loads, stores, emulated], ..., "once": [...]}.

%macro clear_counts 0
    %assign instructions 0
    %assign loads 0
    %assign stores 0
    %assign emulated 0
%endmacro

clear_counts
%assign weight 1 ; how often the code being assembled runs, for each run of its block
%assign block_count 0
%define ledger '{'

%macro charge 4 ; instructions, loads, stores, emulated
    %assign instructions instructions + weight * %1
    %assign loads loads + weight * %2
    %assign stores stores + weight * %3
    %assign emulated emulated + weight * %4
%endmacro

; Every instruction that runs is written after one of these six words.
%macro plain 1+
    charge 1, 0, 0, 0
    %1
%endmacro

%macro reads 1+
    charge 1, 1, 0, 0
    %1
%endmacro

%macro writes 1+
    charge 1, 0, 1, 0
    %1
%endmacro

%macro updates 1+
    charge 1, 1, 1, 0
    %1
%endmacro

%macro exits 1+
    charge 0, 0, 0, 1
    %1
%endmacro

; It never retires. The handler goes on at RBX.
%macro faults 1+
    plain mov ebx, %%after
    %1
%%after:
%endmacro

%macro enter_in_ledger 2 ; name, what follows
    %defstr %%entry %1: [%[instructions], %[loads], %[stores], %[emulated]]
    %strcat ledger ledger, %%entry, %2
%endmacro

; EBP points to the module. A block must preserve it and ESI.
%macro block 1 ; name
    %push block
    reads mov esi, [ebp + 4 * block_count]
    plain test esi, esi
    plain jz %$done
    %assign block_count block_count + 1
    %define %$name %1
    %xdefine %$once instructions, loads, stores, emulated
    clear_counts
%$again:
%endmacro

%macro end_block 0
    plain dec esi
    plain jnz %$again
%$done:
    enter_in_ledger %[%$name], ', '
    clear_counts
    charge %[%$once]
    %pop
%endmacro

; An inner loop of fixed length. It uses R8.
%macro repeat 1
    %push repeat
    plain mov r8d, %1
    %assign weight %1
%$again:
%endmacro

%macro end_repeat 0
    plain dec r8d
    plain jnz %$again
    %assign weight 1
    %pop
%endmacro

; Code that is reached by a call or an interrupt, this often for each run of the block around it.
%macro aside 1
    %push aside
    plain jmp %$over
    %assign weight %1
%endmacro

%macro end_aside 0
%$over:
    %assign weight 1
    %pop
%endmacro

%macro write_ledger 0
    enter_in_ledger "once", '}'
    db 0, ledger
%endmacro
