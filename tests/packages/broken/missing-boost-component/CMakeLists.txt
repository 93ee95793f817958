cmake_minimum_required(VERSION 3.15)
project(broken C)
# As on a system that has Boost's headers and none of its libraries.
set(Boost_INCLUDE_DIR ${CMAKE_SOURCE_DIR})
set(Boost_NO_BOOST_CMAKE ON)
find_package(Boost REQUIRED COMPONENTS atomic)
