#pragma once

#include <vector>

#include "ckpt/convert.h"
#include "ckpt/diff.h"
#include "support/json.h"

namespace ckpt::cli {

Json json_of(const Change& change);
Json json_of(const std::vector<Remark>& remarks);

/// Names the output, and what it lacks.
std::string summary_of_writing(const std::string& output, const std::vector<Remark>& remarks);

/// A record for each.
void print_changes(const std::vector<Change>& changes);
void print_remarks(const std::vector<Remark>& remarks);

}  // namespace ckpt::cli
