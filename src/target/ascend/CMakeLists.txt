# A build may leave all of this folder out: see FUSILE_ASCEND.
file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(fusile_core PRIVATE ${sources})
target_compile_definitions(fusile_core PUBLIC FUS_HAS_ASCEND)

read_files(tiles ${CMAKE_CURRENT_SOURCE_DIR}/tiles.hpp)
embed_text(ascend_tiles.inc "${tiles}")
read_files(terms ${CMAKE_CURRENT_SOURCE_DIR}/terms.h)
embed_text(ascend_terms.inc "${terms}")
