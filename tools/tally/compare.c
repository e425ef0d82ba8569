/* `tally compare`: the change between two files of `tally stat --json`. */
#include "compare/compare.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "cli/output.h"
#include "command.h"

#define MAX_FILE_GIB 1
#define READ_BYTES   (64 * KIB)

static const char usage[] =
    "Usage: tally compare [OPTION...] A.json B.json\n"
    "Show how each event has changed from A to B, with a confidence interval, and say when that\n"
    "is noise. The files come from 'tally stat --json -r N'; - is standard input.\n"
    "'tally stat --compare' runs two commands in turn and compares them.\n";

enum file_option {
    VM,
    JSON,
    OUTPUT
};

static const struct option_spec specs[] = {
    [VM] = {"vm", "NAME", "compare only the named VM (default: the sum of all)"},
    [JSON] = {"j,json", NULL, "write the comparison as JSON"},
    [OUTPUT] = {"o,output", "FILE", "write the comparison to FILE, and not to standard output"},
};

struct compare_job {
    struct compare_options options;
    const char *vm, *path;
};

static bool take_option(void *settings, unsigned index, const char *value, struct text *cause)
{
    struct compare_job *job = settings;

    (void)cause;
    if (index == JSON)
        job->options.format = COMPARE_JSON;
    else
        *(index == VM ? &job->vm : &job->path) = value;
    return true;
}

static bool read_whole(const char *path, GString *text, struct text *cause)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    char bytes[READ_BYTES];
    size_t size;
    bool worked;

    if (!file)
        return text_fail(cause, "%s", strerror(errno));
    while (text->len <= MAX_FILE_GIB * GIB && (size = fread(bytes, 1, sizeof(bytes), file)))
        g_string_append_len(text, bytes, (gssize)size);
    worked = !ferror(file) || text_fail(cause, "%s", strerror(errno));
    if (file != stdin)
        fclose(file);
    return worked && (text->len <= MAX_FILE_GIB * GIB ||
                      text_fail(cause, "it passes the limit of %u GiB", MAX_FILE_GIB));
}

static bool load(struct measurement *side, const char *path, const char *vm)
{
    g_autoptr(GString) text = g_string_new("");
    struct text cause = {0};

    side->title = path;
    if (read_whole(path, text, &cause) &&
        measurement_read(side, text->str, text->len, (struct row_choice){.vm = vm}, &cause))
        return true;
    say("%s: %s", path, cause.chars);
    return false;
}

static int compare_main(int argc, char **argv)
{
    static struct measurement sides[2];
    struct compare_job job = {0};
    struct option_group groups[] = {compare_option_group(&job.options),
                                    {"Files", specs, ARRAY_SIZE(specs), take_option, &job}};
    struct operands files = options_split(argc, argv, usage, groups, ARRAY_SIZE(groups));
    FILE *out = stdout;
    int status;

    for (char **word = files.program; word && *word && files.count < MAX_OPERANDS; word++)
        files.words[files.count++] = *word;
    if (files.count > 2)
        usage_error(argv[0], "unexpected argument", files.words[2]);
    if (files.count < 2)
        usage_error(argv[0], "expected two files, as in", "tally compare old.json new.json");
    if (!load(&sides[0], files.words[0], job.vm) || !load(&sides[1], files.words[1], job.vm))
        return STATUS_BAD_INPUT;
    if (job.path && strcmp(job.path, "-") != 0 && !(out = output_open(job.path, O_TRUNC)))
        return STATUS_BAD_INPUT;
    status = compare(sides, &job.options, out);
    return output_flush(out) ? status : output_status();
}

const struct command compare_command = {
    "compare", "show what has changed between two results of stat", compare_main};
