#include "formats/executorch.h"

#include <vector>

#include "core/fail.h"

namespace twinrun {
namespace {

// The numbers of the fields in ExecuTorch's schema/program.fbs.
constexpr uint16_t program_plans = 1;
constexpr uint16_t plan_delegates = 7;
constexpr uint16_t delegate_id = 0;
// Tables may be shared, so a small file can list billions of them.
constexpr size_t most_program_tables = 1'000'000;
constexpr uint32_t longest_delegate_id = 1000;

// Follows the offsets of a flatbuffer. A place is a position in the file, and every read is checked against its size.
class ProgramTables {
 public:
  explicit ProgramTables(const InputFile& file) : file_(file) {}

  uint64_t target_of(uint64_t place) const { return place + number<uint32_t>(place); }

  std::vector<uint64_t> tables(uint64_t table, uint16_t field) {
    const auto list = field_of(table, field);
    const uint32_t count = list ? number<uint32_t>(*list) : 0;
    seen_ += count;
    if (seen_ > most_program_tables) fail_damaged();
    std::vector<uint64_t> places;
    for (uint64_t i = 1; i <= count; ++i) places.push_back(target_of(*list + i * sizeof(uint32_t)));
    return places;
  }

  std::string text(uint64_t table, uint16_t field) const {
    const auto place = field_of(table, field);
    if (!place || number<uint32_t>(*place) > longest_delegate_id) fail_damaged();
    // The runtime reads up to the zero byte that must follow, so with another there it would see a longer name.
    const std::string bytes = file_.read(*place + sizeof(uint32_t), number<uint32_t>(*place) + 1);
    return bytes.substr(0, bytes.find('\0'));
  }

 private:
  template <typename T>
  T number(uint64_t place) const {
    T value = 0;
    file_.read(place, &value, sizeof value);
    return value;
  }

  // A table starts with the distance to its vtable, which has two sizes and then each field's offset in the table.
  std::optional<uint64_t> field_of(uint64_t table, uint16_t field) const {
    const uint64_t vtable = table - static_cast<uint64_t>(int64_t{number<int32_t>(table)});
    const uint64_t entry = (2 + field) * sizeof(uint16_t);
    const uint16_t offset = entry < number<uint16_t>(vtable) ? number<uint16_t>(vtable + entry) : 0;
    return offset == 0 ? std::nullopt : std::optional(target_of(table + offset));
  }

  [[noreturn]] void fail_damaged() const {
    fail_input("{} is damaged: its delegates cannot be listed. Copy or export it again", file_.path().string());
  }

  const InputFile& file_;
  size_t seen_ = 0;
};

}  // namespace

std::set<std::string> executorch_delegates(const fs::path& path) {
  const InputFile file(path, true);
  constexpr std::string_view mark = "ET";
  if (file.size() < sizeof(uint32_t) + mark.size() || file.read(sizeof(uint32_t), mark.size()) != mark) return {};
  ProgramTables program(file);
  std::set<std::string> names;
  for (const uint64_t plan : program.tables(program.target_of(0), program_plans)) {
    for (const uint64_t delegate : program.tables(plan, plan_delegates))
      names.insert(program.text(delegate, delegate_id));
  }
  return names;
}

}  // namespace twinrun
