# Writes a text, compressed, for a function to #include: see src/base/embedded.h.
function(write_embedded path text)
  file(WRITE ${path}.txt "${text}")
  file(ARCHIVE_CREATE OUTPUT ${path}.gz PATHS ${path}.txt FORMAT raw COMPRESSION GZip
       COMPRESSION_LEVEL 9)
  file(READ ${path}.gz digits HEX OFFSET 10) # Past the header, which has the date.
  string(REGEX REPLACE ".." "0x\\0," bytes ${digits})
  string(LENGTH "${text}" length)
  file(CONFIGURE OUTPUT ${path} CONTENT "static char text[${length} + 1];
static const unsigned char deflated[] = {${bytes}};
const fus_embedded embedded = {deflated, sizeof deflated, text, ${length}};
")
endfunction()
