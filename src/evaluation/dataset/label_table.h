// Reads a table of samples and classes that has a header, as a spreadsheet or pandas saves it.
#pragma once

#include "data/sample_files.h"
#include "evaluation/dataset/dataset.h"

namespace twinrun {

// The column of paths is the one whose cells name files. The classes are in a column with a name such as `label`, or
// else in one column of zeros and ones for each class. Gives nothing if the file is no such table.
// Without `files`, the rows go by their order and the items have no names. `dataset` gets notes, and the classes if the
// table names them and the recipe does not.
std::optional<std::vector<Item>> read_label_table(const Recipe& recipe, const SampleFiles* files, Dataset& dataset);

// A whole number, or the place of a name among the classes.
std::optional<int64_t> class_in(const std::string& word, const std::vector<std::string>& classes);

// If every row has the same number of values, at least two, and all are 0 or 1, they mark classes and do not name them.
// Then each row becomes the places of its ones.
bool turn_marks_into_classes(std::vector<std::vector<int64_t>>& rows);

}  // namespace twinrun
