#include "core_file.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Enough for the headers and the notes, which crash wants before all else. */
#define RAM_OFFSET (4 * MIB)

/* Of Linux's struct elf_prstatus, whose two forms gdb tells apart by their sizes. */
#define SIGNAL_AT 12

static const struct note_layout {
    size_t word, status_bytes, pid_at, registers_at;
} narrow = {4, 144, 24, 72}, wide = {8, 336, 32, 112};

static bool fail(const struct core_file *core)
{
    bool is_disks_fault = errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EIO;

    return tally_fail(is_disks_fault ? TALLY_ERROR_SYSTEM : TALLY_ERROR_FILE, "cannot write %s: %s",
                      core->path, strerror(errno));
}

/* A file without a name goes away even if we are killed, but not every file system has those. */
bool core_file_open(struct core_file *core, const char *path)
{
    g_autofree char *folder = NULL;
    struct stat facts;

    *core = (struct core_file){.path = realpath(path, NULL) ?: strdup(path), .file = -1};
    if (!*path || g_str_has_suffix(path, "/") ||
        (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode)))
        return tally_fail(TALLY_ERROR_FILE, "cannot write '%s': a dump must be an ordinary file",
                          path);
    if (access(path, W_OK) && errno != ENOENT)
        return fail(core);
    folder = g_path_get_dirname(core->path);
    if (access("/proc/self/fd", F_OK) == 0)
        core->file = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (core->file >= 0)
        return true;
    core->temporary_path = g_strconcat(core->path, ".partial-XXXXXX", NULL);
    if ((core->file = mkostemp(core->temporary_path, O_CLOEXEC)) >= 0)
        return true;
    fail(core);
    g_clear_pointer(&core->temporary_path, g_free);
    return false;
}

void core_file_close(struct core_file *core)
{
    if (core->temporary_path)
        unlink(core->temporary_path);
    if (core->file >= 0)
        close(core->file);
    g_free(core->temporary_path);
    free(core->path);
}

/* The end of a range counts as part of it. */
static uint64_t offset_of(const struct core_file *core, uint64_t address)
{
    const struct tally_debug_info *info = core->info;

    return RAM_OFFSET + address -
           (address > info->ram[0].end ? info->ram[1].start - info->ram[0].end : 0);
}

bool core_file_reserve(struct core_file *core, const struct tally_debug_info *info, enum arch arch)
{
    uint64_t size;

    core->info = info;
    size = offset_of(core, info->ram[1].end);
    if (arch == ARCH_I386 && size > UINT32_MAX)
        return tally_fail(TALLY_ERROR_LIMIT,
                          "the VM has too much memory for an i386 core; --arch x86-64 takes it");
    return ftruncate(core->file, (off_t)size) == 0 || fail(core);
}

static bool write_at(const struct core_file *core, uint64_t offset, const uint8_t *bytes,
                     size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(core->file, bytes + done, size - done, (off_t)(offset + done));

        if (written < 0)
            return fail(core);
        done += (size_t)written;
    }
    return true;
}

bool core_file_write(void *core, uint64_t address, const void *bytes, size_t size)
{
    return write_at(core, offset_of(core, address), bytes, size);
}

bool core_file_read(void *argument, uint64_t address, void *bytes, size_t size)
{
    const struct core_file *core = argument;
    uint64_t end = core->info->ram[address >= core->info->ram[1].start].end;

    return address < end && size <= end - address &&
           pread(core->file, bytes, size, (off_t)offset_of(core, address)) == (ssize_t)size;
}

static void add_padded(GByteArray *notes, const void *bytes, size_t size)
{
    g_byte_array_append(notes, bytes, (unsigned)size);
    g_byte_array_append(notes, (const uint8_t[3]){0}, -size % 4);
}

static void add_note(GByteArray *notes, const char *name, uint32_t type, const void *bytes,
                     size_t size)
{
    add_padded(notes, &(Elf64_Nhdr){(uint32_t)strlen(name) + 1, (uint32_t)size, type},
               sizeof(Elf64_Nhdr));
    add_padded(notes, name, strlen(name) + 1);
    add_padded(notes, bytes, size);
}

/* The registers are in the orders of the two struct user_regs_struct. No system call is under way.
 */
static void add_vcpu(GByteArray *notes, const struct core_file *core,
                     const struct core_contents *contents, unsigned vcpu)
{
    const struct tally_registers *all = &contents->registers[vcpu];
    const uint64_t *gpr = all->gprs, *selector = all->selectors, no_call = UINT64_MAX;
    const uint64_t wide_words[] = {
        gpr[15],      gpr[14],      gpr[13],      gpr[12],      gpr[RBP],     gpr[RBX],
        gpr[11],      gpr[10],      gpr[9],       gpr[R8],      gpr[RAX],     gpr[RCX],
        gpr[RDX],     gpr[RSI],     gpr[RDI],     no_call,      all->rip,     selector[CS],
        all->rflags,  gpr[RSP],     selector[SS], all->fs_base, all->gs_base, selector[DS],
        selector[ES], selector[FS], selector[GS]};
    const uint64_t narrow_words[] = {
        gpr[RBX], gpr[RCX],     gpr[RDX],     gpr[RSI],     gpr[RDI],     gpr[RBP],
        gpr[RAX], selector[DS], selector[ES], selector[FS], selector[GS], no_call,
        all->rip, selector[CS], all->rflags,  gpr[RSP],     selector[SS]};
    bool is_wide = contents->arch == ARCH_X86_64;
    const struct note_layout *layout = is_wide ? &wide : &narrow;
    g_autofree uint8_t *status = g_malloc0(layout->status_bytes);

    status[SIGNAL_AT] = core->info->vcpus[vcpu].reason == TALLY_STOP_END ? SIGSEGV : 0;
    memcpy(status + layout->pid_at, &(uint32_t){vcpu + 1}, sizeof(uint32_t));
    for (size_t i = 0; i < (is_wide ? ARRAY_SIZE(wide_words) : ARRAY_SIZE(narrow_words)); i++)
        memcpy(status + layout->registers_at + i * layout->word,
               is_wide ? &wide_words[i] : &narrow_words[i], layout->word);
    add_note(notes, "CORE", NT_PRSTATUS, status, layout->status_bytes);
    add_note(notes, is_wide ? "CORE" : "LINUX", is_wide ? NT_FPREGSET : NT_PRXFPREG, all->fxsave,
             sizeof(all->fxsave));
}

static GByteArray *make_notes(const struct core_file *core, const struct core_contents *contents)
{
    GByteArray *notes = g_byte_array_new();

    for (unsigned vcpu = 0; vcpu < core->info->vcpu_count; vcpu++)
        add_vcpu(notes, core, contents, vcpu);
    if (contents->vmcoreinfo)
        add_note(notes, "VMCOREINFO", 0, contents->vmcoreinfo, strlen(contents->vmcoreinfo));
    for (unsigned vcpu = 0; vcpu < core->info->vcpu_count; vcpu++)
        add_note(notes, "TALLY", CORE_NOTE_REGISTERS, &contents->registers[vcpu],
                 sizeof(*contents->registers));
    return notes;
}

static void add_header(GByteArray *out, bool is_wide, unsigned segment_count)
{
#define HEADER(bits, class, machine)                                                               \
    (Elf##bits##_Ehdr)                                                                             \
    {                                                                                              \
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, class, ELFDATA2LSB, EV_CURRENT},           \
        .e_type = ET_CORE, .e_machine = (machine), .e_version = EV_CURRENT,                        \
        .e_phoff = sizeof(Elf##bits##_Ehdr), .e_ehsize = sizeof(Elf##bits##_Ehdr),                 \
        .e_phentsize = sizeof(Elf##bits##_Phdr), .e_phnum = (uint16_t)segment_count                \
    }
    if (is_wide)
        add_padded(out, &HEADER(64, ELFCLASS64, EM_X86_64), sizeof(Elf64_Ehdr));
    else
        add_padded(out, &HEADER(32, ELFCLASS32, EM_386), sizeof(Elf32_Ehdr));
#undef HEADER
}

/* crash takes a file for kdump's only if its segments name no alignment. */
static void add_segment(GByteArray *out, bool is_wide, uint32_t type, uint64_t offset,
                        struct mapping it)
{
    uint32_t flags = type == PT_LOAD ? PF_R | PF_W | PF_X : 0;

    if (is_wide)
        add_padded(out,
                   &(Elf64_Phdr){type, flags, offset, it.address, it.physical, it.size, it.size, 0},
                   sizeof(Elf64_Phdr));
    else
        add_padded(out,
                   &(Elf32_Phdr){type, (uint32_t)offset, (uint32_t)it.address,
                                 (uint32_t)it.physical, (uint32_t)it.size, (uint32_t)it.size, flags,
                                 0},
                   sizeof(Elf32_Phdr));
}

static GArray *list_segments(const struct core_file *core, const struct core_contents *contents)
{
    GArray *list = g_array_new(false, false, sizeof(struct mapping));
    bool is_wide = contents->arch == ARCH_X86_64;

    for (size_t i = 0; is_wide && i < ARRAY_SIZE(core->info->ram); i++) {
        uint64_t start = core->info->ram[i].start;
        struct mapping ram = {CORE_PHYSICAL_BASE + start, start, core->info->ram[i].end - start};

        if (ram.size)
            g_array_append_val(list, ram);
    }
    for (unsigned i = 0; i < contents->mappings->len; i++) {
        struct mapping it = g_array_index(contents->mappings, struct mapping, i);

        if (!is_wide && it.address > UINT32_MAX)
            break;
        it.size = is_wide ? it.size : MIN(it.size, BIT(32) - it.address);
        g_array_append_val(list, it);
    }
    return list;
}

/* It replaces an earlier file at one stroke. */
static bool give_name(struct core_file *core)
{
    if (!core->temporary_path) {
        g_autofree char *self = g_strdup_printf("/proc/self/fd/%d", core->file);
        g_autofree char *folder = g_path_get_dirname(core->path);
        g_autofree char *name = g_strdup_printf("%s/.tally-%08x", folder, g_random_int());

        if (linkat(AT_FDCWD, self, AT_FDCWD, name, AT_SYMLINK_FOLLOW))
            return fail(core);
        core->temporary_path = g_steal_pointer(&name);
    }
    if (rename(core->temporary_path, core->path))
        return fail(core);
    g_clear_pointer(&core->temporary_path, g_free);
    return true;
}

/* The headers come last, so even a file that is left behind is not taken for a core. */
bool core_file_finish(struct core_file *core, const struct core_contents *contents)
{
    bool is_wide = contents->arch == ARCH_X86_64;
    g_autoptr(GByteArray) notes = make_notes(core, contents), out = g_byte_array_new();
    g_autoptr(GArray) segments = list_segments(core, contents);

    add_header(out, is_wide, segments->len + 1);
    add_segment(out, is_wide, PT_NOTE,
                out->len +
                    (segments->len + 1) * (is_wide ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr)),
                (struct mapping){.size = notes->len});
    for (unsigned i = 0; i < segments->len; i++) {
        struct mapping it = g_array_index(segments, struct mapping, i);

        add_segment(out, is_wide, PT_LOAD, offset_of(core, it.physical), it);
    }
    g_byte_array_append(out, notes->data, notes->len);
    g_assert(out->len <= RAM_OFFSET);
    return write_at(core, 0, out->data, out->len) && (fsync(core->file) == 0 || fail(core)) &&
           give_name(core);
}
