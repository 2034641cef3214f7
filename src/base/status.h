/* Failure is a status and a message that names the culprit. */
#pragma once

#include <fusile/fusile.h>
#include <stdarg.h>

#define FUS_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

/* Returns any status but FUS_OK to our caller. */
#define FUS_TRY(call)                \
    do {                             \
        fus_status failure = (call); \
        if (failure != FUS_OK)       \
            return failure;          \
    } while (0)

/* Writes the message to `error`, if there is one. A message too long for it ends in "...". */
void fus_describe(fus_error *error, fus_status status, const char *format, ...) FUS_PRINTF(3, 4);
void fus_vdescribe(fus_error *error, fus_status status, const char *format, va_list args)
    FUS_PRINTF(3, 0);

/* Describes a failure and yields its status. A macro, so that analysers can see the result. */
#define fus_fail(error, status, ...) (fus_describe(error, status, __VA_ARGS__), (status))

/* Puts a place in front of a failure that is already described: "place: message". */
void fus_locate(fus_error *error, const char *format, ...) FUS_PRINTF(2, 3);
