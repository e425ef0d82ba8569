#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/notes.h"
#include "cli/output.h"
#include "command.h"
#include "html_report/profile.h"
#include "html_report/readers.h"
#include "perf/format.h"

#define MAX_FILE_BYTES (2 * GIB)

static const char usage[] =
    "Usage: tally report [OPTION...] FILE\n"
    "       tally report [OPTION...] BEFORE AFTER\n"
    "Make one self-contained HTML page from a serial log, a recording of 'tally record', or the\n"
    "output of 'tally trace'. Of two recordings, show the difference. The FILE - is standard "
    "input.\n";

enum option {
    OPTION_INPUT,
    OPTION_OUTPUT,
    OPTION_STDIO,
    OPTION_PID,
    OPTION_SORT,
    OPTION_SYMFS,
    OPTION_SOURCE,
};

static const struct option_spec specs[] = {
    [OPTION_INPUT] = {"i,input", "FILE", "read this file (default: perf.data)"},
    [OPTION_OUTPUT] = {"o,output", "FILE", "the page (default: FILE.html); - is standard output"},
    [OPTION_STDIO] = {"stdio", NULL, "print the tables as text, in place of a page"},
    [OPTION_PID] = {"p,pid", "PID|NAME,...", "show only these processes of a recording"},
    [OPTION_SORT] = {"sort", "self|total", "what orders the functions (default: self)"},
    [OPTION_SYMFS] = {"symfs", "DIR", "look for the guest's programs and libraries under DIR"},
    [OPTION_SOURCE] = {"source", "DIR", "quote the lines of the source files under DIR"},
};

struct settings {
    const char *input, *output;
    char *processes;
    struct profile_options profile;
};

static bool take_option(void *context, unsigned index, const char *value, struct text *cause)
{
    struct settings *settings = context;
    struct profile_options *profile = &settings->profile;

    switch ((enum option)index) {
    case OPTION_INPUT:
        settings->input = value;
        break;
    case OPTION_OUTPUT:
        settings->output = value;
        break;
    case OPTION_STDIO:
        profile->is_text = true;
        break;
    case OPTION_PID:
        options_extend_list(&settings->processes, value);
        profile->processes = settings->processes;
        break;
    case OPTION_SORT:
        profile->by_total = g_str_equal(value, "total") || g_str_equal(value, "overhead_children");
        return profile->by_total ||
               g_strv_contains((const char *[]){"self", "overhead", "symbol", "sym", NULL},
                               value) ||
               text_fail(cause, "expected self or total; 'perf report' sorts the same file by "
                                "other keys");
    case OPTION_SYMFS:
    case OPTION_SOURCE:
        *(index == OPTION_SYMFS ? &profile->symfs : &profile->source_folder) = value;
        return g_file_test(value, G_FILE_TEST_IS_DIR) || text_fail(cause, "it is not a folder");
    }
    return true;
}

static bool load(FILE *file, const char *path, GByteArray *contents)
{
    uint8_t block[64 * KIB];
    struct stat status;
    bool is_too_large =
        fstat(fileno(file), &status) == 0 && (size_t)status.st_size > MAX_FILE_BYTES;

    for (size_t size; !is_too_large && (size = fread(block, 1, sizeof(block), file));)
        is_too_large = g_byte_array_append(contents, block, (unsigned)size)->len > MAX_FILE_BYTES;
    if (ferror(file))
        return tally_fail(TALLY_ERROR_FILE, "cannot read %s: %s", path, strerror(errno));
    return !is_too_large || tally_fail(TALLY_ERROR_LIMIT, "%s: it is larger than %lu GiB", path,
                                       MAX_FILE_BYTES / GIB);
}

static bool read_contents(struct page *page, struct profile *profile, struct blob file,
                          struct text *cause)
{
    if (file.size >= strlen(PERF_FILE_MAGIC) &&
        memcmp(file.data, PERF_FILE_MAGIC, strlen(PERF_FILE_MAGIC)) == 0)
        return profile_add(profile, page, file, cause);
    if (profile->options.is_difference)
        return text_fail(cause, "it is no recording, and only recordings can be compared");
    if (profile->options.processes)
        return text_fail(cause, "it is no recording, and --pid is only for those");
    return page_read(page, file, cause);
}

static bool read_file(struct page *page, struct profile *profile, const char *path)
{
    g_autoptr(GByteArray) contents = g_byte_array_sized_new(1);
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    struct text cause = {0};
    bool is_loaded;

    if (!file)
        return tally_fail(TALLY_ERROR_FILE, "cannot read %s: %s", path, strerror(errno));
    is_loaded = load(file, path, contents);
    fclose(file);
    if (!is_loaded)
        return false;
    return read_contents(page, profile, (struct blob){contents->data, contents->len}, &cause) ||
           tally_fail(TALLY_ERROR_INVALID, "%s: %s", path, cause.chars);
}

static bool are_one_file(const char *path, const char *other_path)
{
    struct stat one, other;

    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && S_ISREG(one.st_mode) &&
           one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/* It has said why if it fails. */
static bool write_page(const struct page *page, const char *path, bool is_text)
{
    FILE *out = strcmp(path, "-") == 0 ? stdout : output_open(path, O_TRUNC);

    if (!out)
        return false;
    (is_text ? page_print : page_write)(page, out);
    if (out != stdout && fclose(out) == 0 && !output_status())
        say_remark("wrote %s", path);
    return true;
}

/* The text has them among its notes, but nobody may ever open the page. */
static void say_omissions(const struct page *page)
{
    const json_t *omission;
    size_t i;

    json_array_foreach (page->omissions, i, omission)
        say("warning: %s", json_string_value(omission));
}

/* Someone whose recording was killed will look for it under the name that they gave. */
static void mention_partial_recording(const char *path)
{
    g_autofree char *partial = g_strconcat(path, PERF_PARTIAL_SUFFIX, NULL);

    if (g_file_test(partial, G_FILE_TEST_IS_REGULAR))
        say("a recording that has not ended, or was killed, is in %s; 'tally report %s' reads it",
            partial, partial);
}

static int report(const struct settings *settings, const char *const *paths, unsigned count)
{
    g_autofree char *title =
        count == 1 ? g_strdup(basename(paths[0])) : g_strdup_printf("%s to %s", paths[0], paths[1]);
    struct profile profile = profile_create(settings->profile);
    struct page page = page_create(title);
    struct text cause = {0};
    bool worked = true;
    int status = STATUS_OK;

    for (unsigned i = 0; worked && i < count; i++) {
        mention_partial_recording(paths[i]);
        worked = read_file(&page, &profile, paths[i]);
    }
    if (worked && profile.count && !profile_show(&profile, &page, &cause))
        worked = tally_fail(TALLY_ERROR_INVALID, "%s: %s", title, cause.chars);
    if (worked && (!settings->profile.is_text || strcmp(settings->output, "-") != 0))
        say_omissions(&page);
    if (!worked)
        status = say_error();
    else if (!write_page(&page, settings->output, settings->profile.is_text))
        status = STATUS_BAD_INPUT;
    page_free(&page);
    profile_free(&profile);
    return status;
}

static int report_main(int argc, char **argv)
{
    struct settings settings = {0};
    struct option_group groups[] = {{"Options", specs, ARRAY_SIZE(specs), take_option, &settings},
                                    verbosity_options()};
    struct operands files = options_split(argc, argv, usage, groups, ARRAY_SIZE(groups));
    g_autofree char *usual_output = NULL;
    const char *last;
    int status;

    for (char **word = files.program; word && *word && files.count < MAX_OPERANDS; word++)
        files.words[files.count++] = *word;
    if (settings.input && files.count)
        usage_error(argv[0], "-i names the only FILE, so there is no room for", files.words[0]);
    if (settings.input || (!files.count && g_file_test("perf.data", G_FILE_TEST_EXISTS)))
        files.words[files.count++] = settings.input ?: "perf.data";
    if (!files.count)
        usage_error(argv[0], "a FILE must follow", argv[0]);
    if (files.count > 2)
        usage_error(argv[0], "unexpected argument", files.words[2]);
    last = files.words[files.count - 1];
    settings.profile.is_difference = files.count == 2;
    usual_output = settings.profile.is_text || strcmp(last, "-") == 0
                       ? g_strdup("-")
                       : g_strconcat(last, files.count == 2 ? ".diff.html" : ".html", NULL);
    settings.output = settings.output ?: usual_output;
    for (unsigned i = 0; i < files.count; i++)
        if (are_one_file(files.words[i], settings.output))
            usage_error(argv[0], "the page would replace", files.words[i]);
    status = report(&settings, files.words, files.count);
    free(settings.processes);
    return status;
}

const struct command report_command = {"report", "make a web page of a log, recording or trace",
                                       report_main};
