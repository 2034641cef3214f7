#include "target/skeleton.h"

#include "base/writer.h"

#include <ctype.h>
#include <string.h>

/* Each @NAME@ gives way to its value, as in CMake's configure_file. One whose value is NULL takes
 * all up to the next @end@ with it. */
static const char *fill_in(fus_arena *arena, char *text, const fus_blank *blanks)
{
    fus_writer filled = {.arena = arena};
    for (bool is_name = false, is_hidden = false; text; is_name = !is_name) {
        const char *piece = strsep(&text, "@");
        if (is_name && strcmp(piece, "end") == 0) {
            is_hidden = false;
            continue;
        }
        const fus_blank *blank = blanks;
        while (is_name && strcmp(blank->name, piece) != 0)
            blank++;
        is_hidden |= is_name && !blank->value;
        if (!is_hidden)
            fus_write(&filled, "%s", is_name ? blank->value : piece);
    }
    return fus_text(&filled);
}

void fus_add_skeleton(fus_folder *export, const char *skeleton, const fus_blank *blanks)
{
    char *rest = fus_copy(export->arena, skeleton + 1, strlen(skeleton), 1);
    for (char *text; (text = strsep(&rest, "\f"));) {
        char *name = strsep(&text, "\n"), *suffix = strrchr(name, '.');
        const bool is_template = suffix && strcmp(suffix, ".in") == 0;
        if (is_template)
            *suffix = '\0';
        fus_folder_text(export, name, is_template ? fill_in(export->arena, text, blanks) : text);
    }
}

fus_status fus_check_prefix(const char *prefix, fus_error *error)
{
    bool is_valid = islower((unsigned char)*prefix) &&
                    !prefix[strspn(prefix, "abcdefghijklmnopqrstuvwxyz0123456789_")];
    if (!is_valid)
        return fus_fail(error, FUS_INVALID,
                        "the prefix '%s' must be lower-case letters, digits and underscores, and "
                        "start with a letter",
                        prefix);
    return FUS_OK;
}

const char *fus_capitals(fus_arena *arena, const char *prefix)
{
    char *capitals = fus_format(arena, "%s", prefix);
    for (char *letter = capitals; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return capitals;
}
