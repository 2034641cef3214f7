#include "target/cpu/build/compiler.h"

#include "base/disk_cache.h"
#include "base/files.h"
#include "base/process.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { QUOTED_BYTES = 3000 };

/* They follow the user's own, so that those cannot change a result by accident. */
static const char *const common_flags[] = {
    "-O2",   "-std=c11", "-ffp-contract=off", "-fno-fast-math", "-fPIC", "-shared", "-nostdlib",
    "-pipe", NULL,
};

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* Searches as execvp does. */
static const char *find_program(fus_arena *arena, const char *name)
{
    if (strchr(name, '/'))
        return is_program(name) ? name : NULL;
    const char *search_path = secure_getenv("PATH");
    char *rest = fus_format(arena, "%s", search_path ? search_path : "/bin:/usr/bin");
    for (const char *directory; (directory = strsep(&rest, ":"));) {
        const char *path = fus_format(arena, "%s/%s", *directory ? directory : ".", name);
        if (is_program(path))
            return path;
    }
    return NULL;
}

static void parse_command(fus_arena *arena, fus_compiler *compiler, const char *command)
{
    if ((compiler->path = find_program(arena, command))) {
        FUS_PUSH(arena, compiler->arguments, command);
        return;
    }
    char *rest = fus_format(arena, "%s", command);
    for (const char *word; (word = strsep(&rest, " \t"));)
        if (*word)
            FUS_PUSH(arena, compiler->arguments, word);
    if (compiler->arguments.count > 0)
        compiler->path = find_program(arena, compiler->arguments.items[0]);
}

static void add_flags(fus_arena *arena, fus_compiler *compiler, const char *const *flags)
{
    for (; *flags; flags++) {
        FUS_PUSH(arena, compiler->arguments, *flags);
        compiler->flags = fus_hash_extend(compiler->flags, *flags, strlen(*flags));
    }
}

fus_compiler fus_find_compiler(fus_arena *arena, const fus_options *options)
{
    fus_compiler compiler = {.options = options};
    parse_command(arena, &compiler, options->of.cpu.cc);
    add_flags(arena, &compiler, common_flags);
    add_flags(arena, &compiler, options->of.cpu.isa->flags);

    struct stat file;
    if (compiler.path && stat(compiler.path, &file) == 0) {
        const int64_t version[] = {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
        compiler.identity =
            fus_hash_extend(fus_hash_text(options->of.cpu.cc), version, sizeof version);
    }
    compiler.temporary_directory = fus_temporary_directory(arena);
    for (char **variable = environ; variable && *variable; variable++)
        if (strncmp(*variable, "TMPDIR=", strlen("TMPDIR=")) != 0)
            FUS_PUSH(arena, compiler.environment, fus_format(arena, "%s", *variable));
    return compiler;
}

/* The compiler's own temporary files go beside ours, so that none is left if it is killed. */
static const char *const *environment_for(fus_arena *arena, const fus_compiler *compiler,
                                          const char *directory)
{
    FUS_LIST(const char *) variables = {0};
    FUS_PUSH(arena, variables, fus_format(arena, "TMPDIR=%s", directory));
    for (uint32_t i = 0; i < compiler->environment.count; i++)
        FUS_PUSH(arena, variables, compiler->environment.items[i]);
    FUS_PUSH(arena, variables, NULL);
    return variables.items;
}

/* Ready to start on the files that begin with `stem`. */
static fus_status prepare(fus_arena *arena, const fus_compiler *compiler, const char *stem,
                          fus_batch *batch, fus_process *process, fus_error *error)
{
    const char *source = fus_format(arena, "%s.c", stem);
    if (!fus_write_text(source, batch->source))
        return fus_fail(error, FUS_SYSTEM, "cannot write '%s': %s", source, strerror(errno));
    batch->library = fus_format(arena, "%s.so", stem);

    const char *const files[] = {source, "-o", batch->library, NULL};
    uint32_t count = compiler->arguments.count;
    const char **arguments = FUS_NEW(arena, const char *, count + sizeof files / sizeof *files);
    memcpy(arguments, compiler->arguments.items, count * sizeof *arguments);
    memcpy(arguments + count, files, sizeof files);
    *process = (fus_process){
        .path = compiler->path, .arguments = arguments, .log = fus_format(arena, "%s.log", stem)};
    return FUS_OK;
}

static const char *describe_end(fus_arena *arena, const fus_process *process, int seconds)
{
    if (process->start_error)
        return fus_format(arena, "could not be started: %s", strerror(process->start_error));
    if (process->has_timed_out)
        return fus_format(arena, "did not finish in %d s", seconds);
    if (WIFSIGNALED(process->status))
        return fus_format(arena, "was killed by signal %d", WTERMSIG(process->status));
    if (WEXITSTATUS(process->status) != 0)
        return fus_format(arena, "failed with status %d", WEXITSTATUS(process->status));
    return NULL;
}

static fus_status judge(fus_arena *arena, const fus_options *options, const fus_process *process,
                        const char *library, fus_error *error)
{
    const char *fault = describe_end(arena, process, options->of.cpu.compile_seconds);
    if (!fault && access(library, F_OK) == 0)
        return FUS_OK;
    size_t length = 0;
    const char *log = fus_read_up_to(arena, process->log, QUOTED_BYTES, &length);
    while (length > 0 && isspace((unsigned char)log[length - 1]))
        length--;
    return fus_fail(error, FUS_SYSTEM, "the C compiler '%s' %s%s%.*s", options->of.cpu.cc,
                    fault ? fault : "wrote no library", length ? ":\n" : "", (int)length,
                    length ? log : "");
}

fus_status fus_compile_batches(fus_arena *arena, const fus_compiler *compiler,
                               const char *directory, pid_t group, fus_batch *batches, int count,
                               fus_error *error)
{
    fus_process *processes = FUS_NEW(arena, fus_process, count);
    for (int i = 0; i < count; i++) {
        const char *stem = fus_format(arena, "%s/batch%d", directory, i);
        FUS_TRY(prepare(arena, compiler, stem, &batches[i], &processes[i], error));
        processes[i].environment = environment_for(arena, compiler, directory);
        processes[i].group = group;
    }
    fus_run_processes(processes, count, compiler->options->of.cpu.compile_seconds);
    for (int i = 0; i < count; i++)
        FUS_TRY(judge(arena, compiler->options, &processes[i], batches[i].library, error));
    return FUS_OK;
}
