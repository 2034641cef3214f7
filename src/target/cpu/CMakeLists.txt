file(GLOB sources CONFIGURE_DEPENDS *.c build/*.c cost/*.c export/*.c schedule/*.c)
target_sources(fusile_core PRIVATE ${sources} interpreter/lower.c)

add_subdirectory(export)
add_subdirectory(routines)
