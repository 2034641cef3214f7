add_executable(embed embed.c)
target_link_libraries(embed PRIVATE fusile m)
set_target_properties(embed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
