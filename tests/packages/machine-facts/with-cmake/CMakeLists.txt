cmake_minimum_required(VERSION 3.20)
project(facts C)
file(WRITE ${CMAKE_BINARY_DIR}/facts.py "'<${CMAKE_SIZEOF_VOID_P} ${CMAKE_SYSTEM_PROCESSOR}>'")
install(FILES ${CMAKE_BINARY_DIR}/facts.py DESTINATION .)
