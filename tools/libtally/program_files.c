/* Finds the files that a program needs: itself, its interpreters, its libraries and its inputs. */
#include "program.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <paths.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "handover.h"
#include "path.h"

#define MAX_FILES         100000
#define MAX_FILE_GIB      1
#define SCRIPT_LINE_BYTES 256 /* as much as Linux reads */
#define LIBRARY_CACHE     "/etc/ld.so.cache"
#define PRELOAD_LIST      "/etc/ld.so.preload" /* which the loader looks for, and is seldom there */

struct gathering {
    struct program *program;
    void *listed, *inspected; /* trees of paths */
    unsigned file_count;
};

static bool path_error(const char *path)
{
    return tally_fail(TALLY_ERROR_FILE, "cannot read %s: %s", path, strerror(errno));
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Remembers the path for next time. */
static bool is_new(void **tree, const char *path)
{
    return !tfind(path, tree, compare_paths) && tsearch(strdup(path), tree, compare_paths);
}

/* The guest has its own of these. */
static bool is_virtual(const char *real_path)
{
    static const char *const folders[] = {"/dev/", "/proc/", "/sys/"};

    for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
        if (strncmp(real_path, folders[i], strlen(folders[i])) == 0)
            return true;
    return false;
}

static bool is_writable(const struct program *program, const char *real_path)
{
    for (size_t i = 0; i < program->writable.count; i++) {
        size_t length = strlen(program->writable.items[i]);

        if (strncmp(real_path, program->writable.items[i], length) == 0 &&
            (!real_path[length] || real_path[length] == '/'))
            return true;
    }
    return false;
}

static bool prefetch(struct program *program, enum prefetch what, const char *path)
{
    return string_list_add(&program->prefetch, "%c%s", what, path);
}

static bool list_entry(struct gathering *gathering, const char *path, const struct stat *facts)
{
    struct program *program = gathering->program;

    if (S_ISREG(facts->st_mode))
        program->file_bytes += ALIGN_UP((uint64_t)facts->st_size, PAGE_BYTES);
    if (++gathering->file_count > MAX_FILES || program->file_bytes > MAX_FILE_GIB * GIB)
        return tally_fail(TALLY_ERROR_LIMIT,
                          "with %s, the program's files pass the limit of %u GiB or %u files", path,
                          MAX_FILE_GIB, MAX_FILES);
    /* The guest merges a folder with the host's, and a writable path hides what is preloaded. */
    if (S_ISDIR(facts->st_mode)
            ? !prefetch(program, PREFETCH_NAME, path)
            : is_writable(program, path) && !prefetch(program, PREFETCH_CONTENTS, path))
        return false;
    return string_list_add(&program->files, "%s", path);
}

static bool add_path(struct gathering *gathering, const char *path);

/* `folder` is a real path, with no slash at its end. */
// NOLINTNEXTLINE(misc-no-recursion): each link is followed once
static bool add_entry(struct gathering *gathering, const char *folder, const char *name)
{
    char path[2 * PATH_MAX], link[PATH_MAX] = "";
    struct stat facts;

    snprintf(path, sizeof(path), "%s/%s", folder, name);
    if (is_virtual(path) || !is_new(&gathering->listed, path))
        return true;
    if (lstat(path, &facts))
        return path_error(path);
    if (!list_entry(gathering, path, &facts))
        return false;
    if (readlink(path, link, sizeof(link) - 1) < 0 || access(path, F_OK))
        return true;
    snprintf(path, sizeof(path), "%s/%s", *link == '/' ? "" : folder, link);
    return add_path(gathering, path);
}

/* With every folder and symbolic link on the way, so that the same path works in the guest. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool add_path(struct gathering *gathering, const char *path)
{
    char *parent = strdupa(path), *slash = strrchr(parent, '/');
    const char *name = slash ? slash + 1 : path;
    char folder[PATH_MAX];

    if (slash)
        *slash = '\0';
    if (!realpath(!slash ? "." : *parent ? parent : "/", folder))
        return path_error(path);
    if (strcmp(folder, "/") == 0)
        *folder = '\0';
    if (*(slash ? parent : folder) && !add_path(gathering, slash ? parent : folder))
        return false;
    return !*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
           add_entry(gathering, folder, name);
}

static bool is_file(const char *path, int permission)
{
    struct stat facts;

    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && access(path, permission) == 0;
}

/* As a shell does. */
static bool look_up(const char *name, char path[static PATH_MAX])
{
    const char *list = getenv("PATH");
    char *folders = strdupa(list ? list : _PATH_DEFPATH);

    if (strchr(name, '/'))
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && is_file(path, X_OK);
    for (const char *folder; (folder = strsep(&folders, ":"));)
        if (snprintf(path, PATH_MAX, "%s/%s", *folder ? folder : ".", name) < PATH_MAX &&
            is_file(path, X_OK))
            return true;
    return false;
}

/* A line of ldd's: "NAME => PATH (ADDRESS)", "PATH (ADDRESS)" or "NAME => not found". */
static bool add_library(struct gathering *gathering, char *line, const char *user, bool needed)
{
    char *arrow = strstr(line, " => "), *address = strrchr(line, '(');
    const char *name = line + strspn(line, "\t"), *path = arrow ? arrow + strlen(" => ") : name;

    if (arrow && !address && needed)
        return tally_fail(TALLY_ERROR_NOT_FOUND, "%s needs %.*s, which this host cannot find", user,
                          (int)(arrow - name), name);
    if (!address || address == line)
        return true;
    address[-1] = '\0';
    return !is_file(path, R_OK) || add_path(gathering, path);
}

static bool add_libraries(struct gathering *gathering, const char *path, bool needed)
{
    char real[PATH_MAX], line[2 * PATH_MAX];
    FILE *listing;
    bool added;

    if (!realpath(path, real)) /* $ORIGIN is where the file really lies */
        return path_error(path);
    listing = program_ask(gathering->program, "ldd", "--", real, PROCESS_NO_FILE);
    if (!listing)
        return false;
    added = (!is_file(LIBRARY_CACHE, R_OK) || add_path(gathering, LIBRARY_CACHE)) &&
            (!is_new(&gathering->listed, PRELOAD_LIST) ||
             prefetch(gathering->program, PREFETCH_CONTENTS, PRELOAD_LIST));
    while (added && fgets(line, sizeof(line), listing))
        added = add_library(gathering, line, path, needed);
    fclose(listing);
    return added;
}

static bool add_elf_needs(struct gathering *gathering, const char *path, int file, bool needed)
{
    Elf *elf = elf_begin(file, ELF_C_READ, NULL);
    char loader[PATH_MAX] = "";
    GElf_Phdr segment;
    bool added = true;

    for (int i = 0; added && gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type == PT_DYNAMIC)
            added = add_libraries(gathering, path, needed);
        else if (segment.p_type == PT_INTERP && needed &&
                 pread(file, loader, sizeof(loader) - 1, (off_t)segment.p_offset) > 0)
            added = add_path(gathering, loader);
    }
    elf_end(elf);
    return added;
}

static bool add_file(struct gathering *gathering, const char *path, bool needed);

/* `line` follows the #!. What env would look up comes along too. */
// NOLINTNEXTLINE(misc-no-recursion): each file is inspected once
static bool add_interpreter(struct gathering *gathering, const char *script, char *line)
{
    const char *interpreter, *word;
    char path[PATH_MAX], *rest;

    line[strcspn(line, "\n")] = '\0';
    interpreter = strtok_r(line, " \t", &rest);
    if (!interpreter)
        return true;
    word = interpreter;
    if (is_file(interpreter, X_OK)) {
        if (!add_file(gathering, interpreter, true))
            return false;
        if (strcmp(basename(interpreter), "env") != 0)
            return true;
        while ((word = strtok_r(NULL, " \t", &rest)) && (*word == '-' || strchr(word, '=')))
            continue;
        if (!word || look_up(word, path))
            return !word || add_file(gathering, path, true);
    }
    return tally_fail(TALLY_ERROR_NOT_FOUND,
                      "%s needs the interpreter '%s', which this host lacks%s", script, word,
                      strchr(word, '\r') ? "; the script has CR LF line ends" : "");
}

/* If it is not `needed` to run, what it lacks is no fault, and its #! line is not followed. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool add_file(struct gathering *gathering, const char *path, bool needed)
{
    char start[SCRIPT_LINE_BYTES + 1] = "";
    int file;
    bool added;

    if (!is_new(&gathering->inspected, path))
        return true;
    if (!add_path(gathering, path))
        return false;
    file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0 || read(file, start, SCRIPT_LINE_BYTES) < 0)
        added = path_error(path);
    else if (strncmp(start, "#!", 2) == 0)
        added = !needed || add_interpreter(gathering, path, start + 2);
    else
        added = add_elf_needs(gathering, path, file, needed);
    close(file);
    return added;
}

// NOLINTNEXTLINE(misc-no-recursion): links to folders are not followed
static bool add_tree(struct gathering *gathering, const char *path)
{
    DIR *folder = opendir(path);
    char real[PATH_MAX];
    bool added =
        folder && realpath(path, real)
            ? add_path(gathering, path) && prefetch(gathering->program, PREFETCH_CONTENTS, real)
            : path_error(path);

    for (const struct dirent *entry; added && folder && (entry = readdir(folder));) {
        char child[PATH_MAX + NAME_MAX];
        struct stat facts;

        snprintf(child, sizeof(child), "%s/%s", path, entry->d_name);
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
            is_virtual(child) || lstat(child, &facts))
            continue;
        if (S_ISDIR(facts.st_mode))
            added = add_tree(gathering, child);
        else if (is_file(child, F_OK))
            added = add_file(gathering, child, false);
        else if (S_ISLNK(facts.st_mode))
            added = add_path(gathering, child);
    }
    if (folder)
        closedir(folder);
    return added;
}

static bool add_extra(struct gathering *gathering, const char *name)
{
    char path[PATH_MAX];

    if (is_file(name, F_OK))
        return add_file(gathering, name, is_file(name, X_OK));
    if (access(name, F_OK) && look_up(name, path))
        return add_file(gathering, path, true);
    return add_tree(gathering, name);
}

static bool find_program(const char *name, char path[static PATH_MAX])
{
    char real[PATH_MAX];
    const char *fault = NULL;

    if (look_up(name, path))
        fault = realpath(path, real) && is_virtual(real)
                    ? "the guest has its own /dev, /proc and /sys"
                    : NULL;
    else if (!strchr(name, '/'))
        fault = "it is not in PATH";
    else
        fault = access(name, X_OK) ? strerror(errno) : "it is not a file";
    return !fault || tally_fail(TALLY_ERROR_NOT_FOUND, "cannot run %s: %s", name, fault);
}

static bool add_writable(struct program *program, const char *path)
{
    char real[PATH_MAX];
    struct stat facts;

    if (!realpath(path, real) || stat(real, &facts) || access(real, W_OK))
        return tally_fail(TALLY_ERROR_FILE, "--writable %s: %s", path, strerror(errno));
    if (!S_ISDIR(facts.st_mode) && !S_ISREG(facts.st_mode))
        return tally_fail(TALLY_ERROR_FILE, "--writable %s: it is no folder or regular file", path);
    if (strcmp(real, "/") == 0 || is_virtual(path_join(real, "").chars))
        return tally_fail(TALLY_ERROR_FILE,
                          "--writable %s: the guest has its own /, /dev, /proc and /sys", path);
    return is_writable(program, real) || string_list_add(&program->writable, "%s", real);
}

/* A file that would pass the limit is left to be fetched. `word` may be --option=PATH too. */
static bool add_argument(struct gathering *gathering, const char *word)
{
    const char *equals = strchr(word, '='),
               *path = equals && access(word, F_OK) ? equals + 1 : word;
    struct program *program = gathering->program;
    char real[PATH_MAX];
    struct stat facts;

    if (!realpath(path, real) || stat(real, &facts) || is_virtual(real) || is_virtual(path))
        return true;
    /* A lone slash is more often a separator or an operator than a wish to show everything. */
    if (strcmp(real, "/") != 0 && !string_list_add(&program->visible, "%s", path))
        return false;
    return !is_file(path, R_OK) ||
           program->file_bytes + (uint64_t)facts.st_size > MAX_FILE_GIB * GIB / 2 ||
           add_file(gathering, path, false);
}

static bool add_command(struct gathering *gathering, const char *const *words,
                        char path[static PATH_MAX])
{
    return find_program(words[0], path) && add_path(gathering, ".") &&
           add_file(gathering, path, true);
}

bool program_gather(struct program *program, const struct tally_config_options *options)
{
    struct gathering gathering = {.program = program};
    const char *const *second = options->second_program;
    bool added = string_list_add(&program->visible, ".");

    elf_version(EV_CURRENT);
    for (const char *const *path = options->writable; added && path && *path; path++)
        added = add_writable(program, *path);
    added = added && add_command(&gathering, options->program, program->path) &&
            (!second || add_command(&gathering, second, program->second_path));
    for (const char *const *extra = options->program_files; added && extra && *extra; extra++)
        added = add_extra(&gathering, *extra) && string_list_add(&program->visible, "%s", *extra);
    for (const char *const *word = options->program + 1; added && *word; word++)
        added = add_argument(&gathering, *word);
    while (added && second && *++second)
        added = add_argument(&gathering, *second);
    tdestroy(gathering.listed, free);
    tdestroy(gathering.inspected, free);
    return added;
}
