file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(fusile_cli ${sources})
target_link_libraries(fusile_cli PRIVATE fusile_core ${ZIP_LIBRARY})
target_include_directories(fusile_cli SYSTEM PRIVATE ${ZIP_INCLUDE})
set_target_properties(fusile_cli PROPERTIES OUTPUT_NAME fusile
                                            RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
