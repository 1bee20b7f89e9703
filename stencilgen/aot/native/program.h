// Checks a program's call, has the device replay its plan, and hands back the results. plans.py writes the tables.
#pragma once
#include "ranks.h"

namespace {

constexpr int state_word = 0, has_settings_word = 1;  // as in manifest.py

// The values with which an array of a new state starts, from the element `start` on. Without them it is zeros.
struct FirstValues {
  const char* values;
  int64_t start;
  List<int64_t> strides;
};

// An array that the caller passes. Those with the same `memory` overlapped in the example, and lie `offset` bytes into it.
// In a new state it lies `place` bytes into the block. An argument has -1 for that.
struct GivenArray {
  const char* name;
  int word, element, slot_register;
  List<int64_t> shape, strides;
  int64_t memory, offset;
  bool is_needed, is_written;
  int64_t place;
  FirstValues first;
};

// A number that the caller passes, between `least` and `most`. `target` is its register, or 0 if it has none.
struct GivenNumber {
  const char *name, *refusal;
  int word, target;
  int64_t least, most, first;
};

// A setting that the caller may change.
struct GivenSetting {
  int word, target;
  int64_t built_in;
};

enum Source { constant, in_register, swapped_array };

// A word that the call hands back. `value` is a constant or a register.
struct Output {
  int word;
  Source source;
  int64_t value;
};

// One way in which the program can end, by the machine's status. One rank may take it alone if `is_lone`.
struct Exit {
  int64_t status;
  Status result;
  const char* failure;
  List<Output> outputs;
  bool is_lone;
};

// What one `rank` of so many runs. A program without a grid has one share, for no ranks.
// `registers` are the plan machine's, as they start. `columns` has the first along I and J, and then the last.
struct Share {
  int ranks, rank;
  int64_t columns[4], state_bytes;
  List<GivenArray> arrays;
  List<GivenNumber> numbers;
  List<GivenSetting> settings;
  int changed_register;
  List<int64_t> registers;
  List<Exit> exits;
  List<Communication> communications;
  Plan plan;
};

// A bundled program. `key` tells it from others. Only one on a grid has `rank_counts`, which is for a message.
struct Program {
  uint64_t key;
  int words;
  const char* rank_counts;
  List<Share> shares;
};

// What the library keeps for a state that it has made. On a GPU, `block` is the device's.
struct State {
  const Share* share;
  char* host;
  int64_t block;
  Communicator communicator;
};

void check_layout(const GivenArray& given, const Array& array) {
  int64_t strides[most_dimensions];
  bool is_same = true;
  for (int d = 0; d < array.rank; ++d) {
    strides[d] = array.strides[d] / array.element;
    is_same &= array.shape[d] == given.shape.begin()[d];
    is_same &= array.shape[d] == 1 || !array.high || strides[d] == given.strides.begin()[d];
  }
  if (!array.address && (array.high || !is_same)) fail(bad_argument, "Field '%s' is null, but the program uses it", given.name);
  if (!is_same)
    fail(bad_argument, "Field '%s' has shape %s and strides %s, but the program was built for shape %s and strides %s\n"
         "Strides count elements. Build it with example arrays that are laid out like these.", given.name,
         Tuple(array.shape, array.rank).text, Tuple(strides, array.rank).text,
         Tuple(given.shape.begin(), array.rank).text, Tuple(given.strides.begin(), array.rank).text);
}

void check_arrays(const Share& share, Device& device, const int64_t* words) {
  Array arrays[share.arrays.size() + 1];
  const GivenArray* given = share.arrays.begin();
  for (int n = 0; n < int(share.arrays.size()); ++n) {
    const GivenArray& own = given[n];
    arrays[n] = read_array(own.name, words + own.word, own.element, own.shape.size());
    if (arrays[n].address || own.is_needed) check_layout(own, arrays[n]);
    if (own.is_needed) device.require(own.name, arrays[n]);
    for (int other = 0; other < n && own.is_needed; ++other) {
      if (!given[other].is_needed) continue;
      if (given[other].memory == own.memory) {
        if (arrays[n].address - arrays[other].address != own.offset - given[other].offset)
          fail(bad_argument, "Field '%s' must start %ld bytes after '%s', as it did in the example", own.name,
               own.offset - given[other].offset, given[other].name);
      } else if ((own.is_written || given[other].is_written) && arrays[n].spans(arrays[other])) {
        fail(bad_argument, "Fields '%s' and '%s' overlap, and did not in the example\nPass separate arrays.",
             given[other].name, own.name);
      }
    }
  }
}

void set_registers(const Share& share, const int64_t* words, int64_t* registers) {
  memcpy(registers, share.registers.begin(), share.registers.size() * sizeof *registers);
  for (const GivenNumber& number : share.numbers) {
    if (words[number.word] < number.least || words[number.word] > number.most)
      fail(bad_argument, "Parameter '%s' %s", number.name, number.refusal);
    if (number.target) registers[number.target] = words[number.word];
  }
  for (const GivenSetting& setting : share.settings) {
    if (!words[has_settings_word] || words[setting.word] == setting.built_in) continue;
    registers[setting.target] = words[setting.word];
    registers[share.changed_register] = true;
  }
  for (const GivenArray& given : share.arrays)
    if (given.is_needed) registers[given.slot_register] = words[given.word];
}

// A hash of the call's program, numbers and settings, which decide what messages it sends.
uint64_t call_key(const Program& program, const Share& share, const int64_t* words) {
  uint64_t key = program.key;
  const auto mix = [&](uint64_t word) { key = (key ^ word) * 0x9e3779b97f4a7c15, key ^= key >> 32; };
  for (const GivenNumber& number : share.numbers) mix(words[number.word]);
  for (const GivenSetting& setting : share.settings) mix(words[has_settings_word] ? words[setting.word] : setting.built_in);
  return key;
}

// Returns the status of the exit that the plan takes.
int64_t run_plan(const Share& share, const Communicator& communicator, Device& device, int64_t* registers) {
  Replay replay(device, share.plan, registers);
  Link link(communicator, device, registers);
  int64_t status;
  while ((status = replay.resume()) == interrupt_communicates)
    for (const Communication& step : share.communications)
      if (step.place == registers[register_place]) link.serve(step);
  return status;
}

void take_exit(const Share& share, const Exit& exit, const int64_t* registers, int64_t* words) {
  for (const auto& [word, source, value] : exit.outputs) {
    words[word] = source == constant ? value : registers[value];
    for (const GivenArray& given : share.arrays)
      if (source == swapped_array && given.is_written && words[given.word] == registers[value]) words[word] = given.word;
  }
  if (exit.result) fail(exit.result, "%s", exit.failure);
}

void call(const Program& program, void* stream, int64_t* words) {
  const State* state = reinterpret_cast<const State*>(words[state_word]);
  if (program.rank_counts && !state) fail(bad_argument, "A program on a grid needs a state that its `create` has made");
  const Share& share = state ? *state->share : *program.shares.begin();
  const Communicator communicator = state ? state->communicator : Communicator{};
  Device device(stream);
  int64_t registers[share.registers.size()], status = 0;
  communicator.agree(call_key(program, share, words), [&] {
    check_arrays(share, device, words);
    set_registers(share, words, registers);
    device.check_earlier_calls();
  });
  communicator.together([&] {
    status = run_plan(share, communicator, device, registers);
    for (const Exit& exit : share.exits)
      if (exit.status == status && exit.is_lone && communicator.size > 1) fail(exit.result, "%s", exit.failure);
  });
  for (const Exit& exit : share.exits)
    if (exit.status == status) take_exit(share, exit, registers, words);
}

}  // namespace
