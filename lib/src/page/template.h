#pragma once

#include <string_view>

namespace ckpt {

/// page.html with its styles and scripts in it, as lib/CMakeLists.txt puts them together.
std::string_view page_template();

/// What stands in it where the data belongs.
constexpr std::string_view kPageDataMark = "/* The data */";

}  // namespace ckpt
