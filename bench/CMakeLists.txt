add_executable(bench_call native/call.c)
target_link_libraries(bench_call PRIVATE fusile)
set_target_properties(bench_call PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# bandwidth.py compiles this for the CPU at hand. It is here for the warnings and the linter.
add_library(bench_stream OBJECT native/stream.c)
