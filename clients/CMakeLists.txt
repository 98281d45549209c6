include(GNUInstallDirs)

add_subdirectory(library)
