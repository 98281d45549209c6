include(GNUInstallDirs)

add_subdirectory(library)
add_subdirectory(hgctl)
