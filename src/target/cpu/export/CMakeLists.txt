file(GLOB_RECURSE shipped ${PROJECT_SOURCE_DIR}/src/*.[ch] ${PROJECT_SOURCE_DIR}/include/*.h)
list(FILTER shipped INCLUDE REGEX "/(base|fusile|fuse|ir|target/cpu)/")
file(GLOB skeleton skeleton/*)
add_custom_command(
  OUTPUT shipped.inc
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=shipped.inc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${skeleton} ${shipped}
  VERBATIM)
add_custom_target(shipped_sources DEPENDS shipped.inc)
add_dependencies(fusile_core shipped_sources)
target_include_directories(fusile_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

if(FUSILE_TESTS)
  # So that warnings and clang-tidy see the skeleton too.
  set(prefix model)
  set(PREFIX MODEL)
  set(if_open "#if 1\n")
  set(if_fixed "#if 0\n")
  set(end "#endif\n")
  foreach(number dimension_count input_count output_count term_count workspace_bytes)
    set(${number} 1)
  endforeach()
  configure_file(skeleton/model.h.in model.h @ONLY)
  configure_file(skeleton/names.h.in names.h @ONLY)
  add_library(fusile_export_skeleton OBJECT skeleton/demo.c skeleton/model.c)
  target_include_directories(fusile_export_skeleton PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(fusile_export_skeleton PRIVATE fusile_core)
endif()
