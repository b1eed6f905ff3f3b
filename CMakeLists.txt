cmake_minimum_required(VERSION 3.19)
project(jboost LANGUAGES NONE)

# Without a compiler, jboost installs with a note in the place of its library, and runs as plain JAX. With one, any
# error fails the build.
separate_arguments(named UNIX_COMMAND "$ENV{CXX}")
if(named)
  list(GET named 0 candidates)
else()
  set(candidates c++ g++ clang++)
endif()
find_program(compiler NAMES ${candidates})
if("$ENV{JBOOST_NO_KERNELS}")
  set(not_built "jboost was installed with JBOOST_NO_KERNELS set.")
elseif(NOT compiler AND NOT CMAKE_CXX_COMPILER)
  string(REPLACE ";" ", " candidates "${candidates}")
  set(not_built "jboost was installed without a C++ compiler: it looked for ${candidates}.")
else()
  enable_language(CXX)
  if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM"
     OR (CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11))
    set(not_built
        "jboost needs GCC 11 or later, or clang, but was installed with ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}.")
  endif()
endif()
if(not_built)
  message(WARNING "${not_built}")
  file(WRITE "${CMAKE_BINARY_DIR}/not_built.txt" "${not_built}")
  install(FILES "${CMAKE_BINARY_DIR}/not_built.txt" DESTINATION jboost/_kernels)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE JAXLIB OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

file(GLOB SOURCES CONFIGURE_DEPENDS jboost/_kernels/native/*.cc jboost/_kernels/native/cpu/*.cc)
add_library(jboost MODULE ${SOURCES})
target_compile_features(jboost PRIVATE cxx_std_17)
target_include_directories(jboost SYSTEM PRIVATE "${JAXLIB}/include")
target_link_libraries(jboost PRIVATE Threads::Threads)
# A fused multiply-add would round gains differently from the reference. The other two flags change no result; they
# let loops over floats vectorise.
target_compile_options(jboost PRIVATE -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math)
# Jamming two turns of an outer loop over splits can leave the inner loop over rows scalar.
target_compile_options(jboost PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-loop-unroll-and-jam>)
# Clang would unroll the loops over rows before it tries to vectorise them, and then leave them scalar.
set_source_files_properties(jboost/_kernels/native/cpu/shapley.cc PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang,AppleClang>:-fno-unroll-loops>)
set_target_properties(jboost PROPERTIES CXX_VISIBILITY_PRESET hidden PREFIX lib SUFFIX .so)
install(TARGETS jboost LIBRARY DESTINATION jboost/_kernels)

# `make wheel` has compiled the CUDA kernels for the common cards.
if(DEFINED ENV{JBOOST_MACHINE_CODE})
  install(DIRECTORY "$ENV{JBOOST_MACHINE_CODE}/" DESTINATION jboost/_kernels/machine_code)
endif()
