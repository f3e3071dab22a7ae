# A project that uses an installed Inferrite. Copy this folder anywhere: docs/boards.md says how to build it.

cmake_minimum_required(VERSION 3.21)
project(detect C)

find_package(Inferrite 0.2 REQUIRED)

add_executable(detect detect.c)
target_compile_features(detect PRIVATE c_std_99)
target_link_libraries(detect PRIVATE Inferrite::inferrite)

# `cmake --install` makes a folder that runs wherever it is put: the program finds the library from its own place.
if(APPLE)
  set_target_properties(detect PROPERTIES INSTALL_RPATH "@loader_path/../lib")
else()
  set_target_properties(detect PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
endif()
install(TARGETS detect DESTINATION bin)
install(IMPORTED_RUNTIME_ARTIFACTS Inferrite::inferrite LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
