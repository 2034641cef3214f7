# What a wheel holds, or else what `cmake --install` does.
if(SKBUILD)
  install(TARGETS fusile_python DESTINATION fusile)
  install(TARGETS fusile_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(FILES docs/fusile.1 DESTINATION ${SKBUILD_DATA_DIR}/share/man/man1)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fusile)

# Both kinds of package find their files from where they lie, so the tree can be moved.
function(install_library target description requires)
  install(TARGETS ${target} EXPORT ${target} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${target} NAMESPACE fusile:: FILE ${target}-targets.cmake DESTINATION ${package_dir})
  file(RELATIVE_PATH includes ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/library.pc.in ${target}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${target}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

install_library(fusile "${PROJECT_DESCRIPTION}" "")
install(DIRECTORY include/fusile TYPE INCLUDE PATTERN moe.h EXCLUDE)
if(TARGET fusile_moe)
  install_library(fusile_moe "Mixture-of-experts dispatch and combine; compile with mpicc" fusile)
  install(FILES include/fusile/moe.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/fusile)
endif()
install(TARGETS fusile_cli)
install(FILES docs/fusile.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

write_basic_package_version_file(fusile-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/fusile-config.cmake ${PROJECT_BINARY_DIR}/fusile-config-version.cmake
        DESTINATION ${package_dir})
