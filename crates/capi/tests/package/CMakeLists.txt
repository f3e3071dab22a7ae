# Uses the installed package in each way that CMake offers, and checks which requests it refuses.

cmake_minimum_required(VERSION 3.21)
project(package_test C)

function(expect_refusal)
  # A search that fails forgets the folder that the package was found in, so this has a variable of its own.
  find_package(Refused ${ARGN} QUIET NAMES Inferrite)
  if(Refused_FOUND OR NOT Refused_CONSIDERED_VERSIONS)
    message(FATAL_ERROR "\"${ARGN}\" with pointers of ${CMAKE_SIZEOF_VOID_P} bytes was not considered and refused")
  endif()
endfunction()

function(expect_refusal_of_other_pointers)
  math(EXPR CMAKE_SIZEOF_VOID_P "4 + 8 - ${CMAKE_SIZEOF_VOID_P}")
  expect_refusal()
endfunction()

find_package(Inferrite REQUIRED)
set(version ${Inferrite_VERSION})
math(EXPR next_minor "${Inferrite_VERSION_MINOR} + 1")
expect_refusal(${Inferrite_VERSION_MAJOR}.${next_minor})
expect_refusal(0.0.1...<${version})
expect_refusal_of_other_pointers()
# What projects for the first release ask for.
find_package(Inferrite 0.1 REQUIRED)
find_package(Inferrite ${version} EXACT REQUIRED)
find_package(Inferrite 0.0.1...${version} REQUIRED)

add_executable(run_static ../../examples/run.c)
target_link_libraries(run_static PRIVATE Inferrite::inferrite_static)
install(TARGETS run_static DESTINATION bin)

add_subdirectory(../../examples/detect detect)
