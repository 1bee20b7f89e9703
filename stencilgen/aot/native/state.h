// Makes and frees a program's state. All its arrays lie in one block, as states.py lays them out.
#pragma once
#include "program.h"

namespace {

constexpr int64_t state_alignment = 256;

// Copies an array's first values, from its first `rank` dimensions.
void fill(const GivenArray& array, int rank, char* to, const char* from) {
  if (!rank) return void(memcpy(to, from, array.element));
  const int d = rank - 1;
  for (int64_t n = 0; n < array.shape.begin()[d]; ++n)
    fill(array, d, to + n * array.strides.begin()[d] * array.element, from + n * array.first.strides.begin()[d] * array.element);
}

const Share& find_share(const Program& program, const Communicator& communicator) {
  for (const Share& share : program.shares)
    if (share.ranks == communicator.size && share.rank == communicator.rank) return share;
  fail(bad_argument, "The communicator has %d ranks, and the program was built for %s\nBuild it with `--ranks %d`.",
       communicator.size, program.rank_counts, communicator.size);
}

void allocate(State& state) {
  const Share& share = *state.share;
  state.host = zeroed<char>(share.state_bytes + state_alignment);
  char* start = state.host + (-int64_t(state.host) & (state_alignment - 1));
  for (const GivenArray& array : share.arrays)
    if (const FirstValues& first = array.first; first.values)
      fill(array, array.shape.size(), start + array.place, first.values + first.start * array.element);
  state.block = Device(nullptr).adopt(start, share.state_bytes);
  if (!Device::is_host) free(state.host), state.host = nullptr;
}

void release(State* state) {
  const State was = *state;
  free(state), free(was.host);
  if (was.block) Device(nullptr).disown(was.block);
  if (was.communicator.mpi) was.communicator.ask(mpi_leave);
}

// Fills the words of a new state, as manifest.py lists them.
void create(const Program& program, int64_t* words) {
  State* state = zeroed<State>(1);
  try {
    if (program.rank_counts) state->communicator = Communicator::join(HostsMpi(words[0]), words[1]);
    state->communicator.agree(~program.key, [&] {
      state->share = &find_share(program, state->communicator);
      allocate(*state);
    });
  } catch (Status) {
    release(state);
    throw;
  }
  const Share& share = *state->share;
  words[0] = int64_t(state);
  for (const GivenArray& array : share.arrays) {
    if (array.place < 0) continue;
    int64_t* word = words + array.word;
    *word++ = state->block + array.place;
    for (int64_t size : array.shape) *word++ = size;
    for (int64_t stride : array.strides) *word++ = stride * array.element;
  }
  for (const GivenNumber& number : share.numbers) words[number.word] = number.first;
  for (const GivenSetting& setting : share.settings) words[setting.word] = setting.built_in;
  memcpy(words + program.words, share.columns, sizeof share.columns);
}

}  // namespace
