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

# Writes a text as a list of bytes, for the library to #include in an array.
function(embed_text name text)
  string(HEX "${text}" digits)
  string(REGEX REPLACE ".." "0x\\0," bytes ${digits})
  file(CONFIGURE OUTPUT ${name} CONTENT "${bytes}\n")
  target_include_directories(fusile_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_subdirectory(frontend)
add_subdirectory(target)
add_subdirectory(tools)
