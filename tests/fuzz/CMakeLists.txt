# libFuzzer targets, for scripts/fuzz. Any sanitized build compiles them, so that they cannot rot.
if(FUSILE_SANITIZE STREQUAL fuzzer)
  # Tracing each comparison of the planner would cost more executions than it gains.
  target_compile_options(fusile_core PRIVATE -fsanitize=fuzzer-no-link
                                             -fno-sanitize-coverage=trace-cmp)
endif()

function(add_fuzzer name)
  add_executable(${name} watch.c ${ARGN})
  target_link_libraries(${name} PRIVATE fusile_core)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer LINKER:--wrap=fus_plan_run)
endfunction()

add_fuzzer(fuzz_mlir mlir.c plan.c)
add_fuzzer(fuzz_onnx onnx.c plan.c)
target_include_directories(fuzz_onnx SYSTEM PRIVATE
                           $<TARGET_PROPERTY:fusile_onnx_schema,INCLUDE_DIRECTORIES>)
add_fuzzer(fuzz_npy npy.c plan.c)
