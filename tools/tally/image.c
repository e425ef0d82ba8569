#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "command.h"
#include "core/lib/config_value.h"
#include "target/target.h"

#define KEY_FILE_MODE 0600

static const char usage[] =
    "Usage: tally image [OPTION...] FILE.conf -o FILE [--single]\n"
    "       tally image [OPTION...] FILE.conf --esp FOLDER [--removable]\n"
    "       tally image --new-key\n"
    "Make a disk image to dd onto a USB stick, or one EFI file for a network boot, or fill a\n"
    "folder of an existing EFI partition. It never writes to a device or replaces another boot\n"
    "loader. --kernel FILE may stand for FILE.conf. Alone, --new-key prints a link key.\n";

enum image_option {
    OUTPUT,
    SINGLE,
    ESP,
    REMOVABLE,
    NEW_KEY,
    KEY,
    HYPERVISOR,
    FORCE
};

static const struct option_spec specs[] = {
    [OUTPUT] = {"o,output", "FILE", "the disk image: GPT, with one EFI partition"},
    [SINGLE] = {"single", NULL, "make one EFI file with the guests inside, for PXE or HTTP"},
    [ESP] = {"esp", "FOLDER", "fill EFI/tallyvisor of the partition that is mounted at FOLDER"},
    [REMOVABLE] = {"removable", NULL,
                   "with --esp, fill EFI/BOOT instead, which needs no boot entry"},
    [NEW_KEY] = {"new-key", NULL, "give the machine a new link_key, and save that in a file"},
    [KEY] = {"key", "FILE",
             "the file for --new-key (default: the image's name with .key), or a key to reuse"},
    [HYPERVISOR] = {"hypervisor", "FILE", "a signed tally.efi, in place of tally's own"},
    [FORCE] = {"force", NULL, "replace an existing image, or files of the same names"},
};

struct settings {
    struct tally_image_options job;
    bool new_key;
    const char *key_file;
    char default_key_file[PATH_MAX];
    struct text key, key_setting;
};

static bool take_option(void *own, unsigned index, const char *value, struct text *cause)
{
    struct settings *settings = own;
    struct tally_image_options *job = &settings->job;
    const char **paths[ARRAY_SIZE(specs)] = {[OUTPUT] = &job->output,
                                             [ESP] = &job->esp,
                                             [KEY] = &settings->key_file,
                                             [HYPERVISOR] = &job->hypervisor};
    bool *flags[ARRAY_SIZE(specs)] = {[SINGLE] = &job->single,
                                      [REMOVABLE] = &job->removable,
                                      [NEW_KEY] = &settings->new_key,
                                      [FORCE] = &job->force};

    if (flags[index])
        *flags[index] = true;
    else if (!*value || strcmp(value, "-") == 0)
        return text_fail(cause, "expected a path");
    else
        *paths[index] = value;
    return true;
}

static bool check_usage(const struct tally_image_options *job, const struct target *target)
{
    if (!target->file && !target->guest.kernel)
        return tally_fail(TALLY_ERROR_INVALID, "give a FILE.conf or a --kernel");
    if (!job->output == !job->esp)
        return tally_fail(TALLY_ERROR_INVALID, "give either -o FILE or --esp FOLDER");
    if (job->single && !job->output)
        return tally_fail(TALLY_ERROR_INVALID, "--single needs -o FILE");
    return job->esp || !job->removable ||
           tally_fail(TALLY_ERROR_INVALID, "--removable needs --esp");
}

static bool make_key(struct settings *settings)
{
    struct config_link link = {0};

    if (getrandom(link.key, sizeof(link.key), 0) != sizeof(link.key))
        return tally_fail(TALLY_ERROR_SYSTEM, "cannot get random bytes: %s", strerror(errno));
    settings->key = config_link_key_text(&link);
    return true;
}

/* An error must not show what the file holds. */
static bool read_key(struct settings *settings)
{
    FILE *file = fopen(settings->key_file, "re");
    char digits[4 * LINK_KEY_BYTES] = "";
    struct config_link link = {0};
    struct text cause = {0};
    size_t size;

    if (!file)
        return tally_fail(TALLY_ERROR_FILE, "cannot read %s: %s; --new-key makes it",
                          settings->key_file, strerror(errno));
    size = fread(digits, 1, sizeof(digits) - 1, file);
    fclose(file);
    while (size && strchr(" \t\r\n", digits[size - 1]))
        digits[--size] = 0;
    if (!config_read_link_key(digits, &link, &cause) || !link.has_key)
        return tally_fail(TALLY_ERROR_FILE, "%s is not a key: expected %u hexadecimal digits",
                          settings->key_file, 2 * LINK_KEY_BYTES);
    settings->key = config_link_key_text(&link);
    return true;
}

/* Not even --force replaces a key, since it may be the only way into a running machine. */
static bool save_key(const struct settings *settings)
{
    const char *path = settings->key_file;
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, KEY_FILE_MODE);
    bool saved;

    if (file < 0 && errno == EEXIST)
        return tally_fail(TALLY_ERROR_FILE,
                          "%s exists, and a key is never replaced; name a new file with --key, or "
                          "keep this key: --key %s without --new-key",
                          path, path);
    saved = (file >= 0 && dprintf(file, "%s\n", settings->key.chars) > 0 && fsync(file) == 0) ||
            tally_fail(TALLY_ERROR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
    if (file >= 0)
        close(file);
    if (file >= 0 && !saved)
        unlink(path);
    return saved;
}

static void name_key_file(struct settings *settings)
{
    const char *image = settings->job.output ?: "tally";
    const char *dot = strrchr(image, '.');
    int stem = (int)(dot && !strchr(dot, '/') ? (size_t)(dot - image) : strlen(image));

    snprintf(settings->default_key_file, sizeof(settings->default_key_file), "%.*s.key", stem,
             image);
    settings->key_file = settings->default_key_file;
}

static bool add_key(struct settings *settings, struct target *target)
{
    if (!settings->new_key && !settings->key_file)
        return true;
    if (!settings->key_file)
        name_key_file(settings);
    if (target->override_count == MAX_OVERRIDES)
        return tally_fail(TALLY_ERROR_LIMIT, "the limit is %u settings, with the key",
                          MAX_OVERRIDES);
    if (!(settings->new_key ? make_key(settings) : read_key(settings)))
        return false;
    text_add(&settings->key_setting, "link_key=%s", settings->key.chars);
    target->overrides[target->override_count++] = settings->key_setting.chars;
    return true;
}

static bool check_key_is_not_output(const struct settings *settings)
{
    struct stat key, output;

    return !settings->key_file || !settings->job.output || stat(settings->key_file, &key) ||
           stat(settings->job.output, &output) || key.st_dev != output.st_dev ||
           key.st_ino != output.st_ino ||
           tally_fail(TALLY_ERROR_FILE, "%s cannot be both the image and the key",
                      settings->key_file);
}

/* The key is saved first, so that there is never an image whose key nobody has. */
static const char *write_all(const struct settings *settings, struct tally_config *config)
{
    const char *written = NULL;

    if (settings->new_key && !save_key(settings))
        return NULL;
    if (check_key_is_not_output(settings))
        written = tally_config_write_image(config, &settings->job);
    if (!written && settings->new_key)
        unlink(settings->key_file);
    return written;
}

/* With no image to make, the key goes to --key's file, or else to standard output. */
static int only_make_key(struct settings *settings)
{
    if (!make_key(settings) || (settings->key_file && !save_key(settings)))
        return say_error();
    if (!settings->key_file)
        puts(settings->key.chars);
    return STATUS_OK;
}

static void say_outcome(const struct tally_image_options *job, const char *path)
{
    struct statfs system;
    struct stat file = {0};

    if (job->output) {
        stat(path, &file);
        say("wrote %s, %lu MiB, %s", path, ALIGN_UP((uint64_t)file.st_size, MIB) / MIB,
            job->single ? "for the firmware to boot by PXE or HTTP, or as EFI/BOOT/BOOTX64.EFI"
                        : "to dd onto a whole stick");
        return;
    }
    say("filled %s", path);
    if (statfs(path, &system) == 0 && system.f_type != MSDOS_SUPER_MAGIC)
        say("%s is not on a FAT file system: is the EFI partition mounted there?", job->esp);
    if (!job->removable)
        say("the firmware needs a boot entry for \\EFI\\tallyvisor\\tally.efi; see efibootmgr(8)");
}

static int image_main(int argc, char **argv)
{
    static struct target target;
    static struct settings settings = {.job.size = sizeof(settings.job)};
    const struct tally_image_options *job = &settings.job;
    struct option_group groups[] = {{"Image", specs, ARRAY_SIZE(specs), take_option, &settings},
                                    target_options_without_program(&target)};
    const char *written = NULL;

    target.file = options_parse(argc, argv, usage, groups, ARRAY_SIZE(groups));
    if (settings.new_key && !target.file && !target.override_count && !job->output && !job->esp)
        return only_make_key(&settings);
    if (check_usage(job, &target) && add_key(&settings, &target) && target_load(&target))
        written = write_all(&settings, target.config);
    if (written)
        say_outcome(job, written);
    if (written && settings.new_key)
        say("wrote its key to %s: give that to the tools with --key or $TALLY_KEY, and keep the "
            "image secret too",
            settings.key_file);
    target_close(&target, false);
    return written ? STATUS_OK : say_error();
}

const struct command image_command = {
    "image", "make a USB stick's image, an EFI partition or a network boot's file", image_main};
