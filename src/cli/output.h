// Writes a result to the terminal and to the files that the user named.
#pragma once

#include "cli/arguments.h"

namespace twinrun::cli {

struct Format {
  std::string flag;
  std::string help;
  std::string (*render)(const Document&);
};

const std::vector<Format>& formats();

struct Destinations {
  std::map<std::string, std::string> files;  // By flag; "-" is standard output.
  std::string refused;                       // A destination that was dropped because it would overwrite an input.
  bool all_rows = false;                     // Nothing is folded in the terminal.
};

// These flags are parsed separately from the others, so that even a usage error is written to the result files.
Destinations find_destinations(const std::vector<std::string>& words);
void check_destinations(const Destinations& destinations);

// Shows progress on one line of standard error, if that is a terminal.
Progress terminal_progress();

// Prints the document and writes its files. Returns the exit status.
int deliver(const Document& document, const Destinations& destinations);

}  // namespace twinrun::cli
