cmake_minimum_required(VERSION 3.15)
project(broken C)
find_package(BZip2 REQUIRED)
