ENTRY(start)

SECTIONS
{
    . = 1M;
    image_start = .;
    .text : { KEEP(*(.multiboot)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.*) }
    .data : {
        scenarios_start = .;
        KEEP(*(.scenarios))
        scenarios_end = .;
        *(.data .data.*)
    }
    image_file_end = .;
    .bss : { *(.bss .bss.* COMMON) }
    image_end = .;
    /DISCARD/ : { *(.note.* .comment .eh_frame) }
}
