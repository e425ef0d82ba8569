/* Names for the hypervisor's addresses. */
#pragma once

#include <stdio.h>

#include "failure.h"

/* Prints the functions and source lines of each 0xADDRESS in `line`, from the ELF file's DWARF. */
MUST_CHECK bool symbols_print_backtrace(FILE *out, const char *elf_path, const char *line,
                                        struct failure *failure);
