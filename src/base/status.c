#include "base/status.h"

#include <stdio.h>
#include <string.h>

void fus_vdescribe(fus_error *error, fus_status status, const char *format, va_list args)
{
    if (!error)
        return;
    error->status = status;
    int length = vsnprintf(error->message, sizeof error->message, format, args);
    if (length >= (int)sizeof error->message)
        memcpy(error->message + sizeof error->message - sizeof "...", "...", sizeof "...");
}

void fus_describe(fus_error *error, fus_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fus_vdescribe(error, status, format, args);
    va_end(args);
}

void fus_locate(fus_error *error, const char *format, ...)
{
    if (!error)
        return;
    fus_error cause = *error;
    fus_error place;
    va_list args;
    va_start(args, format);
    fus_vdescribe(&place, cause.status, format, args);
    va_end(args);
    fus_describe(error, cause.status, "%s: %s", place.message, cause.message);
}
