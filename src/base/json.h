/* JSON, written in order on one line. The emitter owns commas and escaping.
 *
 * Whatever bytes the strings hold, the result is valid UTF-8 and is safe inside an HTML script
 * element. `key` names a member of an object; it is NULL in an array and at the top.
 */
#pragma once

#include "base/writer.h"

/* Starts as {.writer = writer}. */
typedef struct {
    fus_writer *writer;
    bool needs_comma;
} fus_json;

void fus_json_open_object(fus_json *json, const char *key);
void fus_json_close_object(fus_json *json);
void fus_json_open_array(fus_json *json, const char *key);
void fus_json_close_array(fus_json *json);

/* NULL is written as null, and a byte that is not UTF-8 as U+FFFD. */
void fus_json_string(fus_json *json, const char *key, const char *value);
void fus_json_bool(fus_json *json, const char *key, bool value);
void fus_json_int(fus_json *json, const char *key, int64_t value);
void fus_json_ints(fus_json *json, const char *key, const int64_t *values, int count);
/* To nine digits. JSON has no infinities or NaN, so they are written as null. */
void fus_json_number(fus_json *json, const char *key, double value);
