#include "frontend/mlir/scanner.h"

#include "base/integer.h"
#include "base/text.h"
#include "base/writer.h"
#include "program/program.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool starts_word(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static bool continues_word(char c)
{
    return starts_word(c) || is_digit(c) || c == '$' || c == '.';
}

static const char *word_end(const char *at)
{
    while (continues_word(*at))
        at++;
    return at;
}

static bool is_continuation_byte(char c)
{
    return (c & 0xc0) == 0x80;
}

static char *copy_text(fus_arena *arena, const char *start, const char *end)
{
    size_t length = (size_t)(end - start);
    return memcpy(fus_alloc(arena, length + 1, 1), start, length);
}

void mlir_move(mlir_scanner *in, const char *to)
{
    if (mlir_failed(in))
        return;
    in->previous_end = to;
    for (to += strspn(to, " \t\r\n"); to[0] == '/' && to[1] == '/'; to += strspn(to, " \t\r\n"))
        to += strcspn(to, "\r\n");
    in->at = to;
}

/* The whole source, with a NUL after it. Weights make a file large, so it is not held twice. */
static char *load_text(const fus_source *source, fus_arena *arena, fus_error *error)
{
    char *text = fus_alloc_weights(arena, source->size + 1);
    text[source->size] = '\0';
    if (!source->file)
        return memcpy(text, source->bytes, source->size);
    if (fseeko(source->file, 0, SEEK_SET) == 0 &&
        fread(text, 1, source->size, source->file) == source->size)
        return text;
    fus_describe(error, FUS_SYSTEM, "%s", feof(source->file) ? "it ended early" : strerror(errno));
    return memset(text, 0, source->size);
}

void mlir_start_scanner(mlir_scanner *in, const fus_source *source, fus_arena *arena,
                        fus_error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char *text = load_text(source, arena, error);
    for (char *at = strchr(text, '\r'); at; at = strchr(at + 1, '\r'))
        if (at[1] != '\n')
            *at = '\n';
    *in = (mlir_scanner){arena, error, source->path ? source->path : "<bytes>", .at = text,
                         .end = text + source->size};
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    FUS_PUSH(arena, in->lines, text);
    for (const char *at = strchr(text, '\n'); at; at = strchr(at + 1, '\n'))
        FUS_PUSH(arena, in->lines, at + 1);
    mlir_move(in, text);
    if (text + strlen(text) != in->end)
        mlir_fail_at(in, text + strlen(text), FUS_INVALID,
                     "found a NUL byte, expected MLIR as UTF-8 text (not UTF-16 or bytecode)");
}

static uint32_t line_of(const mlir_scanner *in, const char *at)
{
    uint32_t low = 0;
    for (uint32_t high = in->lines.count; high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        *(in->lines.items[middle] <= at ? &low : &high) = middle;
    }
    return low;
}

const char *mlir_place(const mlir_scanner *in, const char *at, fus_arena *arena)
{
    uint32_t line = line_of(in, at);
    return fus_format(arena, "%s:%u:%td", in->path, line + 1, at - in->lines.items[line] + 1);
}

static const char *shown(const mlir_scanner *in, const char *start, const char *end)
{
    char *text = copy_text(in->arena, start, end);
    for (char *tab = strchr(text, '\t'); tab; tab = strchr(tab, '\t'))
        *tab = ' ';
    return fus_printable(in->arena, text, "");
}

const char *mlir_excerpt(const mlir_scanner *in, const char *at, fus_arena *arena)
{
    enum { REACH = 240 };
    const char *line = in->lines.items[line_of(in, at)];
    const char *start = at - fus_min(at - line, REACH);
    const char *end = at;
    while (start < at && is_continuation_byte(*start))
        start++;
    while (*end && *end != '\r' && *end != '\n' && (end < at + REACH || is_continuation_byte(*end)))
        end++;

    const char *before = shown(in, start, at);
    int width = 0;
    for (const char *c = before; *c; c++)
        width += !is_continuation_byte(*c);
    return fus_format(arena, "%s%s\n%*s^", before, shown(in, at, end), width, "");
}

void mlir_fail_at(mlir_scanner *in, const char *at, fus_status status, const char *format, ...)
{
    if (mlir_failed(in))
        return;
    fus_error cause;
    va_list args;
    va_start(args, format);
    fus_vdescribe(&cause, status, format, args);
    va_end(args);
    fus_describe(in->error, status, "%s: %s\n%s", mlir_place(in, at, in->arena),
                 fus_printable(in->arena, cause.message, ""), mlir_excerpt(in, at, in->arena));
    in->at = in->previous_end = in->end;
}

void mlir_expected(mlir_scanner *in, const char *what)
{
    enum { LONGEST_SHOWN = 60 };
    const char *at = in->at;
    if (!*at) {
        mlir_fail_at(in, in->previous_end, FUS_INVALID, "found the end of the file, expected %s",
                     what);
        return;
    }
    const char *end = at;
    fus_next_character(&end);
    if (continues_word(*at) || strchr("%#@!^", *at))
        end = word_end(end);
    mlir_fail_at(in, at, FUS_INVALID, "found '%.*s', expected %s",
                 (int)fus_min(end - at, LONGEST_SHOWN), at, what);
}

bool mlir_enter(mlir_scanner *in)
{
    if (in->depth == MLIR_MAX_NESTING)
        mlir_fail_at(in, in->at, FUS_UNSUPPORTED,
                     "this nests more than %d deep, which is the limit", MLIR_MAX_NESTING);
    in->depth += !mlir_failed(in);
    return !mlir_failed(in);
}

void mlir_leave(mlir_scanner *in)
{
    in->depth--;
}

bool mlir_sees(const mlir_scanner *in, const char *text)
{
    size_t length = strlen(text);
    return strncmp(in->at, text, length) == 0 &&
           !(starts_word(*text) && continues_word(in->at[length]));
}

bool mlir_accept(mlir_scanner *in, const char *text)
{
    if (!mlir_sees(in, text))
        return false;
    mlir_move(in, in->at + strlen(text));
    return true;
}

void mlir_expect(mlir_scanner *in, const char *text)
{
    if (!mlir_accept(in, text))
        mlir_expected(in, fus_format(in->arena, "'%s'", text));
}

bool mlir_has_item(mlir_scanner *in, uint32_t index, const char *closer)
{
    if (mlir_accept(in, closer))
        return false;
    if (index > 0 && !mlir_accept(in, ","))
        mlir_expected(in, fus_format(in->arena, "',' or '%s'", closer));
    return !mlir_failed(in);
}

bool mlir_sees_word(const mlir_scanner *in)
{
    return starts_word(*in->at);
}

bool mlir_sees_digit(const mlir_scanner *in)
{
    return is_digit(*in->at);
}

static const char *take_until(mlir_scanner *in, const char *end)
{
    const char *text = copy_text(in->arena, in->at, end);
    mlir_move(in, end);
    return text;
}

const char *mlir_word(mlir_scanner *in, const char *what)
{
    if (!mlir_sees_word(in))
        mlir_expected(in, what);
    return take_until(in, word_end(in->at));
}

const char *mlir_name(mlir_scanner *in, char sigil, const char *what)
{
    if (in->at[0] != sigil || !(continues_word(in->at[1]) || in->at[1] == '-')) {
        mlir_expected(in, what);
        return "";
    }
    const char *end = word_end(in->at + 1);
    while (end[0] == '-' && end[1] != '>')
        end = word_end(end + 1);
    return take_until(in, end);
}

/* Just past the closing quote. */
static const char *string_end(mlir_scanner *in)
{
    const char *at = in->at + 1;
    while (*(at += strcspn(at, "\"\n\\")) == '\\')
        at += at[1] ? 2 : 1;
    if (*at == '"')
        return at + 1;
    mlir_fail_at(in, in->at, FUS_INVALID, "this string has no closing quote on its line");
    return in->end;
}

const char *mlir_string(mlir_scanner *in)
{
    const mlir_span raw = mlir_raw_string(in);
    char *text = copy_text(in->arena, raw.start, raw.start + raw.length);
    char *to = text;
    for (const char *from = text; *from; from++) {
        if (*from != '\\') {
            *to++ = *from;
        } else if (strspn((char[]){from[1], from[2], 0}, HEX_DIGITS) == 2) {
            *to++ = (char)strtol((char[]){from[1], from[2], 0}, NULL, 16);
            from += 2;
        } else {
            from++;
            *to++ = (char)(*from == 'n' ? '\n' : *from == 't' ? '\t' : *from);
        }
    }
    *to = '\0';
    return text;
}

mlir_span mlir_raw_string(mlir_scanner *in)
{
    const char *start = in->at;
    if (*start != '"')
        mlir_expected(in, "a string");
    mlir_skip_one(in);
    if (mlir_failed(in))
        return (mlir_span){in->end};
    return (mlir_span){start + 1, in->previous_end - start - 2};
}

const char *mlir_word_or_string(mlir_scanner *in, const char *what)
{
    return *in->at == '"' ? mlir_string(in) : mlir_word(in, what);
}

/* The host program may have set a locale whose decimal point is a comma. */
static double read_real(const char *at, char **end)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    double real = strtod_l(at, end, plain);
    freelocale(plain);
    return real;
}

mlir_number mlir_read_number(mlir_scanner *in)
{
    mlir_number number = {.is_negative = mlir_accept(in, "-")};
    if (!mlir_sees_digit(in)) {
        mlir_expected(in, "a number");
        return number;
    }
    const char *at = in->at;
    char *end;
    char after_digits = at[strspn(at, DIGITS)];
    errno = 0;
    if (after_digits == '.' || after_digits == 'e' || after_digits == 'E') {
        number.form = MLIR_REAL;
        number.real = read_real(at, &end);
    } else {
        number.form = at[0] == '0' && at[1] == 'x' ? MLIR_HEXADECIMAL : MLIR_DECIMAL;
        number.magnitude = strtoull(at, &end, number.form == MLIR_DECIMAL ? 10 : 16);
        number.real = (double)number.magnitude;
        if (errno == ERANGE)
            mlir_fail_at(in, at, FUS_INVALID, "this integer does not fit in 64 bits");
    }
    number.real = number.is_negative ? -number.real : number.real;
    mlir_move(in, end);
    return number;
}

int64_t mlir_natural(mlir_scanner *in, const char *what)
{
    if (!mlir_sees_digit(in)) {
        mlir_expected(in, what);
        return 0;
    }
    char *end;
    errno = 0;
    int64_t value = strtoll(in->at, &end, 10);
    if (errno == ERANGE)
        mlir_fail_at(in, in->at, FUS_INVALID, "this integer does not fit in 64 bits");
    mlir_move(in, end);
    return mlir_failed(in) ? 0 : value;
}

void mlir_skip_one(mlir_scanner *in)
{
    const char *at = in->at;
    if (*at == '"')
        mlir_move(in, string_end(in));
    else if (mlir_sees(in, "->") || mlir_sees(in, ">="))
        mlir_move(in, at + 2);
    else if (*at)
        mlir_move(in, continues_word(*at) ? word_end(at) : at + 1);
}

void mlir_skip_brackets(mlir_scanner *in)
{
    static const char openers[] = "([{<";
    static const char closers[] = ")]}>";
    const char *start = in->at;
    const char *opener = *start ? strchr(openers, *start) : NULL;
    if (!opener) {
        mlir_expected(in, "a bracket");
        return;
    }
    char closer = closers[opener - openers];
    for (int64_t open = 0; *in->at;) {
        open += (*in->at == *opener && !mlir_sees(in, "<=")) -
                (*in->at == closer && !mlir_sees(in, ">="));
        mlir_skip_one(in);
        if (open == 0)
            return;
    }
    mlir_fail_at(in, start, FUS_INVALID, "this '%c' has no closing '%c'", *opener, closer);
}

const char *mlir_text_since(const mlir_scanner *in, const char *start)
{
    return mlir_failed(in) ? "" : copy_text(in->arena, start, in->previous_end);
}
