cmake_minimum_required(VERSION 2.8)
project(broken NONE)
