#include "terminal.h"

#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int progress_width;

static void clear_progress(void)
{
    if (progress_width > 0)
        (void)fprintf(stderr, "\r%*s\r", progress_width, "");
    progress_width = 0;
}

void show_progress(const char *format, ...)
{
    if (!isatty(STDERR_FILENO))
        return;
    clear_progress();
    va_list args;
    va_start(args, format);
    progress_width = vfprintf(stderr, format, args);
    va_end(args);
}

fus_status print_report(fus_arena *arena, const char *text, fus_error *error)
{
    clear_progress();
    if (fputs(fus_printable(arena, text, "\n"), stdout) < 0 || fflush(stdout) != 0)
        return fus_fail(error, FUS_SYSTEM, "cannot write the report: %s", strerror(errno));
    return FUS_OK;
}

typedef struct {
    fus_arena arena;
    const char *text;
} diagnostic;

static fus_status make_printable(void *job, fus_error *error)
{
    (void)error;
    diagnostic *self = job;
    self->text = fus_printable(&self->arena, self->text, "\n\t");
    return FUS_OK;
}

void print_diagnostic(const char *label, const char *message)
{
    diagnostic self = {.text = message};
    bool is_printable = fus_guarded(make_printable, &self, NULL) == FUS_OK;
    clear_progress();
    (void)fprintf(stderr, "fusile: %s: %s\n", label, is_printable ? self.text : "out of memory");
    fus_arena_release(&self.arena);
}
