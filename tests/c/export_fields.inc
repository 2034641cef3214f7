/* This compiles only if target/cpu/export/fields.h lists every field of the records that export prints.
 * Each listed field gives one positional initialiser, and the compiler names the one left over. */
#include "target/cpu/export/fields.h"
#include "target/cpu/launch.h"

#define AS_ZERO(name, how) {0},
#define AS_RECORD(type) const fus_##type every_field_of_##type = {FUS_FIELDS_OF_##type(AS_ZERO)};
FUS_PRINTED_RECORDS(AS_RECORD)
