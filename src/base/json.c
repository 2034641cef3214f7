#include "base/json.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static bool needs_escape(uint32_t character)
{
    bool is_markup = character == '<' || character == '>' || character == '&';
    bool ends_script_line = character == 0x2028 || character == 0x2029;
    return is_markup || ends_script_line || !fus_is_shown(character);
}

static void write_string(fus_writer *writer, const char *text)
{
    fus_write(writer, "\"");
    while (*text) {
        const char *start = text;
        uint32_t character = fus_next_character(&text);
        if (character == '"' || character == '\\')
            fus_write(writer, "\\%c", *start);
        else if (character == '\n')
            fus_write(writer, "\\n");
        else if (needs_escape(character))
            fus_write(writer, "\\u%04" PRIx32, character);
        else
            fus_write(writer, "%.*s", (int)(text - start), start);
    }
    fus_write(writer, "\"");
}

/* Writes all that goes before a value. */
static fus_writer *begin_value(fus_json *json, const char *key)
{
    if (json->needs_comma)
        fus_write(json->writer, ", ");
    json->needs_comma = true;
    if (key) {
        write_string(json->writer, key);
        fus_write(json->writer, ": ");
    }
    return json->writer;
}

void fus_json_open_object(fus_json *json, const char *key)
{
    fus_write(begin_value(json, key), "{");
    json->needs_comma = false;
}

void fus_json_close_object(fus_json *json)
{
    fus_write(json->writer, "}");
    json->needs_comma = true;
}

void fus_json_open_array(fus_json *json, const char *key)
{
    fus_write(begin_value(json, key), "[");
    json->needs_comma = false;
}

void fus_json_close_array(fus_json *json)
{
    fus_write(json->writer, "]");
    json->needs_comma = true;
}

void fus_json_string(fus_json *json, const char *key, const char *value)
{
    if (value)
        write_string(begin_value(json, key), value);
    else
        fus_write(begin_value(json, key), "null");
}

void fus_json_bool(fus_json *json, const char *key, bool value)
{
    fus_write(begin_value(json, key), "%s", value ? "true" : "false");
}

void fus_json_int(fus_json *json, const char *key, int64_t value)
{
    fus_write(begin_value(json, key), "%" PRId64, value);
}

void fus_json_ints(fus_json *json, const char *key, const int64_t *values, int count)
{
    fus_json_open_array(json, key);
    for (int i = 0; i < count; i++)
        fus_json_int(json, NULL, values[i]);
    fus_json_close_array(json);
}

void fus_json_number(fus_json *json, const char *key, double value)
{
    if (!isfinite(value)) {
        fus_json_string(json, key, NULL);
        return;
    }
    char digits[32];
    (void)snprintf(digits, sizeof digits, "%.9g", value);
    /* The program that hosts us may have chosen a locale with a decimal comma. */
    char *comma = strchr(digits, ',');
    if (comma)
        *comma = '.';
    fus_write(begin_value(json, key), "%s", digits);
}
