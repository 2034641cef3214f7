file(GLOB sources CONFIGURE_DEPENDS
     api/*.c base/*.c fuse/*.c ir/*.c ops/*.c ops/*/*.c program/*.c reference/*.c runtime/*.c
     target/*.c tools/*.c)
target_sources(fusile_core PRIVATE ${sources})

# Sets a variable to the text of some files, joined. Editing one configures the build again.
function(read_files variable)
  set(joined "")
  foreach(path IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} text)
    string(APPEND joined "${text}")
  endforeach()
  set(${variable} "${joined}" PARENT_SCOPE)
endfunction()

include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
function(embed_text name text)
  write_embedded(${CMAKE_CURRENT_BINARY_DIR}/${name} "${text}")
  target_include_directories(fusile_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_subdirectory(frontend)
add_subdirectory(target)
add_subdirectory(tools)

# Most of the compiler runs once for each plan, so it is built to be small. Nothing unwinds through
# it. Kernels, the runtime, the reference and the readers of numbers keep their speed.
if(NOT FUSILE_SANITIZE)
  get_target_property(cold fusile_core SOURCES)
  list(FILTER cold INCLUDE REGEX "/src/(frontend|ops|tools|target/(ascend|cuda|cpu/export))/")
  list(FILTER cold EXCLUDE REGEX "/(literal|npy|scanner|tensor|weights)\\.c$")
  set_property(SOURCE ${cold} TARGET_DIRECTORY fusile_core APPEND
               PROPERTY COMPILE_OPTIONS -Os)
  get_target_property(passes fusile_core SOURCES)
  list(FILTER passes INCLUDE REGEX "/src/(frontend|fuse|ir|ops|program|reference|target|tools)/")
  set_property(SOURCE ${passes} TARGET_DIRECTORY fusile_core APPEND
               PROPERTY COMPILE_OPTIONS -fno-asynchronous-unwind-tables)
endif()
