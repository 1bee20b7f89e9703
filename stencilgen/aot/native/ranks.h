// Joins the ranks of a program on a grid. The library links no MPI: the host compiles one function of the
// header or of the module against its own, and all messages go through that. It follows a device's plan header.
#pragma once

namespace {

// As in manifest.py. Handles are Fortran's, which are integers in every MPI.
enum MpiAction { mpi_join, mpi_leave, mpi_send, mpi_receive, mpi_wait, mpi_gather, mpi_abort };

struct MpiNumbers {
  int comm, rank, count, request;
};

using HostsMpi = int (*)(int action, MpiNumbers* numbers, void* bytes);

// A copy of the host's communicator. Without a grid it has no ranks, and no `mpi`.
struct Communicator {
  HostsMpi mpi;
  int comm, rank, size;

  static Communicator join(HostsMpi mpi, int hosts) {
    const MpiNumbers joined = Communicator{mpi, hosts, 0, 0}.ask(mpi_join);
    return {mpi, joined.comm, joined.rank, joined.count};
  }

  MpiNumbers ask(MpiAction action, void* bytes = nullptr, int count = 0, int peer = 0, int request = 0) const {
    MpiNumbers numbers = {comm, peer, count, request};
    if (const int error = mpi(action, &numbers, bytes)) fail(ranks_failed, "MPI has failed with the error %d", error);
    return numbers;
  }

  // Fills `all`, which has an element for each rank, with what each gives.
  template <class T> void gather(const T& own, T* all) const {
    all[rank] = own;
    ask(mpi_gather, all, sizeof own);
  }

  // Goes on only if `prepare` succeeds on every rank, and they all have the same `key`. Else they all fail.
  template <class Action> void agree(uint64_t key, Action prepare) const {
    if (size <= 1) return prepare();
    struct Vote {
      int64_t status;
      uint64_t key;
    } votes[size];
    const Vote own = {guarded(prepare), key};
    gather(own, votes);
    if (own.status) throw Status(own.status);
    for (int other = 0; other < size; ++other) {
      if (votes[other].status) fail(Status(votes[other].status), "The call has failed on rank %d, which has the reason", other);
      if (votes[other].key != key)
        fail(ranks_failed, "Ranks %d and %d are not making the same call\n"
             "Every rank must give the same numbers and settings, in the same order of calls.", rank, other);
    }
  }

  // Stops all ranks if `work` fails. The others have agreed to it, and would wait for ever.
  template <class Action> void together(Action work) const {
    if (size <= 1) return work();
    if (!guarded(work)) return;
    fprintf(stderr, "%s\nstencilgen: rank %d of %d has failed, and stops all\n", message, rank, size);
    ask(mpi_abort);
    abort();
  }
};

struct Message {
  int peer;
  int64_t offset;
  int bytes;
};

// The messages that lie in the buffer whose address is in the register `box`.
struct Mailbag {
  int box;
  int64_t bytes;
  List<Message> messages;
};

enum CommunicationKind { post, await, combine_sum, combine_min, combine_max };

// A step that the machine leaves to its host, by the `place` at which it goes on. `result` is a register.
struct Communication {
  int64_t place;
  CommunicationKind kind;
  Mailbag sends, receives;
  int result;
  bool is_real, is_single;
};

// Serves the communications of one replay. MPI sees only the host's memory, so a GPU's messages are copied.
class Link {
 public:
  Link(const Communicator& communicator, Device& device, int64_t* registers)
      : communicator(communicator), device(device), registers(registers) {}

  ~Link() { free(memory); }

  void serve(const Communication& step) {
    if (step.kind == post) return start(step);
    if (step.kind == await) return finish();
    if (!step.is_real) return combine<int64_t>(step);
    combine<double>(step);
  }

 private:
  void start(const Communication& step) {
    const int64_t count = step.sends.messages.size() + step.receives.messages.size();
    const int64_t staged = Device::is_host ? 0 : step.sends.bytes + step.receives.bytes;
    free(memory), memory = nullptr;
    memory = zeroed<char>(staged + count * sizeof(int));
    requests = reinterpret_cast<int*>(memory + staged), in_flight = 0, posted = &step;
    char* outbox = Device::is_host ? reinterpret_cast<char*>(registers[step.sends.box]) : memory;
    inbox = Device::is_host ? reinterpret_cast<char*>(registers[step.receives.box]) : memory + step.sends.bytes;
    for (const auto& [peer, offset, bytes] : step.receives.messages)
      requests[in_flight++] = communicator.ask(mpi_receive, inbox + offset, bytes, peer).request;
    device.download(outbox, registers[step.sends.box], step.sends.bytes);
    for (const auto& [peer, offset, bytes] : step.sends.messages)
      requests[in_flight++] = communicator.ask(mpi_send, outbox + offset, bytes, peer).request;
  }

  void finish() {
    while (in_flight) communicator.ask(mpi_wait, nullptr, 0, 0, requests[--in_flight]);
    device.upload(registers[posted->receives.box], inbox, posted->receives.bytes);
  }

  // Each rank reduces all the values in one order, and so gets the same bits. A NaN wins.
  template <class T> void combine(const Communication& step) {
    T own, all[communicator.size];
    memcpy(&own, registers + step.result, sizeof own);
    communicator.gather(own, all);
    T total = all[0];
    for (int rank = 1; rank < communicator.size; ++rank) {
      const T value = all[rank];
      if (step.kind == combine_sum) total += value;
      else if (value != value || (step.kind == combine_min ? value < total : value > total)) total = value;
    }
    if (step.is_single) total = float(total);
    memcpy(registers + step.result, &total, sizeof total);
  }

  const Communicator& communicator;
  Device& device;
  int64_t* const registers;
  const Communication* posted = nullptr;
  char *memory = nullptr, *inbox = nullptr;
  int *requests = nullptr, in_flight = 0;
};

}  // namespace
