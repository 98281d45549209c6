include(GNUInstallDirs)

add_subdirectory(library)
add_subdirectory(hgctl)
add_subdirectory(blas)
add_subdirectory(examples)
