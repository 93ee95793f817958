#include <string_view>

extern "C" long answer() { return 41 + std::string_view("a").size(); }
