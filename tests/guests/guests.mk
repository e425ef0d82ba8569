# The guests that need no operating system.

GUESTS := $(BUILD)/guests
GUEST_NASM := nasm -Werror -Itests/guests -Itests/guests/counted

guests: $(GUESTS)/counted.bin $(GUESTS)/bare.elf $(GUESTS)/bare.bin

$(GUESTS)/counted.bin: tests/guests/counted/counted.asm tests/guests/x86.inc \
		$(wildcard tests/guests/counted/*.inc) | $(PACKAGES)
	@mkdir -p $(@D)
	$(GUEST_NASM) -f bin $< -o $@

guests: $(GUESTS)/frames32.elf $(GUESTS)/dynamic-busy

$(GUESTS)/dynamic-busy: tests/guests/linux/busy.c | $(PACKAGES)
	@mkdir -p $(@D)
	$(CC) $(COMMON_CFLAGS) -O1 -fno-omit-frame-pointer -pie -fpie $< -o $@

$(GUESTS)/frames32.elf: tests/guests/frames32.asm tests/guests/x86.inc | $(PACKAGES)
	@mkdir -p $(@D)
	$(GUEST_NASM) -f elf32 $< -o $@.o
	$(LD) -m elf_i386 -n -e start -Ttext 0x100000 -z noexecstack --no-warn-rwx-segments \
		$@.o -o $@

BARE_SOURCES := $(wildcard tests/guests/bare/*.c) core/lib/text.c core/lib/string.c
BARE_CFLAGS := $(COMMON_CFLAGS) -O2 -ffreestanding -fno-pie -mgeneral-regs-only -mno-red-zone \
	-fno-stack-protector -fno-strict-aliasing -fno-asynchronous-unwind-tables -fcf-protection=none \
	-fno-omit-frame-pointer --param=min-pagesize=0

$(GUESTS)/entry-%.o: tests/guests/bare/entry.asm tests/guests/x86.inc | $(PACKAGES)
	@mkdir -p $(@D)
	$(GUEST_NASM) -f elf64 -DFORMAT_$* $< -o $@

$(GUESTS)/bare-%.elf64: $(GUESTS)/entry-%.o $(BARE_SOURCES) tests/guests/bare/bare.lds \
		$(wildcard tests/guests/bare/*.h) $(HEADERS)
	$(CC) $(BARE_CFLAGS) -nostdlib -static -no-pie -T tests/guests/bare/bare.lds \
		-Wl,-n,-z,noexecstack,--build-id=none,--no-warn-rwx-segments $< $(BARE_SOURCES) -o $@

# Multiboot 1 knows only 32-bit ELF files.
$(GUESTS)/bare.elf: $(GUESTS)/bare-elf.elf64
	objcopy -O elf32-i386 $< $@

$(GUESTS)/bare.bin: $(GUESTS)/bare-flat.elf64
	objcopy -O binary $< $@

# Not a guest: it stands between the firmware and tally.efi.
guests: $(GUESTS)/quirks.efi

$(GUESTS)/quirks.efi: tests/guests/firmware/quirks.c tests/guests/firmware/five_levels.asm \
		boot/tally.lds $(HEADERS) | $(PACKAGES)
	@mkdir -p $(@D)
	$(GUEST_NASM) -f elf64 $(word 2,$^) -o $@.o
	$(CC) $(HV_CFLAGS) $(EFI_CFLAGS) $(EFI_LDFLAGS) $< $@.o -L/usr/lib -lgnuefi -o $@.so
	$(EFI_OBJCOPY) $@.so $@
