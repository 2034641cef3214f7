#include "base/writer.h"

#include <stdio.h>
#include <string.h>

enum { INDENT = 4 };

/* Returns room for `length` more characters and a terminator, and counts them as written. */
static char *extend(fus_writer *writer, size_t length)
{
    size_t needed = writer->length + length + 1;
    if (needed > writer->capacity) {
        char *larger = fus_alloc(writer->arena, 2, needed);
        memcpy(larger, fus_text(writer), writer->length);
        writer->text = larger;
        writer->capacity = 2 * needed;
    }
    writer->length += length;
    return writer->text + writer->length - length;
}

FUS_PRINTF(2, 0) static void append(fus_writer *writer, const char *format, va_list args)
{
    if (writer->length == 0 || writer->text[writer->length - 1] == '\n') {
        size_t indent = (size_t)writer->depth * INDENT;
        memset(extend(writer, indent), ' ', indent);
    }
    va_list again;
    va_copy(again, args);
    size_t length = (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    (void)vsnprintf(extend(writer, length), length + 1, format, args);
}

void fus_write(fus_writer *writer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append(writer, format, args);
    va_end(args);
}

void fus_end_line(fus_writer *writer)
{
    *extend(writer, 1) = '\n';
}

void fus_line(fus_writer *writer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append(writer, format, args);
    va_end(args);
    fus_end_line(writer);
}

void fus_open(fus_writer *writer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append(writer, format, args);
    va_end(args);
    fus_line(writer, " {");
    writer->depth++;
}

void fus_close(fus_writer *writer)
{
    writer->depth--;
    fus_line(writer, "}");
}

const char *fus_text(const fus_writer *writer)
{
    return writer->text ? writer->text : "";
}
