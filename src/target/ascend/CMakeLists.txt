# A build may leave all of this folder out: see FUSILE_ASCEND.
file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(fusile_core PRIVATE ${sources})
target_compile_definitions(fusile_core PUBLIC FUS_HAS_ASCEND)

# In the form of target/skeleton.h.
file(GLOB names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/skeleton skeleton/*)
string(ASCII 12 form_feed)
set(skeleton "")
foreach(name IN LISTS names)
  read_files(text ${CMAKE_CURRENT_SOURCE_DIR}/skeleton/${name})
  string(APPEND skeleton "${form_feed}${name}\n${text}")
endforeach()
embed_text(ascend_skeleton.inc "${skeleton}")
