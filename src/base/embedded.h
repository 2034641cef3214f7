/* Texts that the library carries, such as the sources of an export. The build compresses each into
 * a file that a function includes, and that defines `embedded` there. */
#pragma once

typedef struct {
    const unsigned char *deflated;
    unsigned deflated_bytes;
    char *text; /* Zeros, until it is first wanted. */
    unsigned length;
} fus_embedded;

/* Thread-safe, and cannot fail. */
const char *fus_embedded_text(fus_embedded embedded);
