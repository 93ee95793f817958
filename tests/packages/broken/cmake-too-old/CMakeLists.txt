cmake_minimum_required(VERSION 3.32)
project(broken NONE)
