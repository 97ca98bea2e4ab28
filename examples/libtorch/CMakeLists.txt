cmake_minimum_required(VERSION 3.21)
project(attention_step LANGUAGES CXX)

find_package(infini_ops REQUIRED)
add_executable(attention_step main.cpp)
target_link_libraries(attention_step PRIVATE infini_ops::infini_ops)
