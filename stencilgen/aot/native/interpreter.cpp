// The plan machine for a GPU's bundle. It leaves each graph to gpu_plan.h, which is compiled apart.
#include "machine.h"

namespace {

struct CallingDriver {
  bool (*launch)(void*, int64_t);
  void* replay;
  const volatile int64_t* mailbox;

  bool run(int64_t graph) { return launch(replay, graph); }
  bool settle() { return true; }
  bool needs_host() const { return mailbox && *mailbox; }  // or a loop that tests a faulty result might never end
};

}  // namespace

extern "C" int64_t sg_interpret(const Instruction* code, Value* registers, bool (*launch)(void*, int64_t), void* replay) {
  CallingDriver driver{launch, replay, reinterpret_cast<const volatile int64_t*>(registers[register_mailbox].integer)};
  return interpret(code, registers, driver);
}
