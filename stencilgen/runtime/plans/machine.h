// The plan machine: interprets a plan's instructions, and hands each graph to a device's driver.
// instructions.py says what the instructions mean, and encoding.h is written from it.
#pragma once
#include "stencilgen/spans.h"
#include "encoding.h"

#ifdef __CUDACC__
#define SG_MACHINE __device__
#define SG_FOLDED __device__
#define SG_LAMBDA
#else
#define SG_MACHINE
#define SG_FOLDED inline __attribute__((always_inline))  // in a native loop, to the code for one instruction
#define SG_LAMBDA __attribute__((always_inline))
#include <time.h>
#endif

namespace sg {  // so that its functions hide CUDA's
namespace {

// The clock of deadlines and profiles. A GPU has neither.
SG_MACHINE double seconds() {
#ifdef __CUDACC__
  return 0;
#else
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
#endif
}

// The value of a `compute` instruction whose operands have type T.
template <class T> SG_FOLDED Value evaluate(const Instruction& instruction, const Value* registers) {
  const Value first = registers[instruction.first], second = registers[instruction.second];
  const T a = get<T>(first), b = get<T>(second);
  switch (instruction.number) {
    case op_add: return put(T(is_real<T> ? a + b : add(a, b)));
    case op_sub: return put(T(is_real<T> ? a - b : sub(a, b)));
    case op_mul: return put(T(is_real<T> ? a * b : mul(a, b)));
    case op_neg: return put(T(is_real<T> ? -a : sub(T(0), a)));
    case op_mod: return put(mod(a, b));
    case op_floor_div: return put(floor_div(a, b));
    case op_sign: return put(sign(a));
    case op_pow: return put(pow(a, b));
    case op_min: return put(min(a, b));
    case op_max: return put(max(a, b));
    case op_lt: return put(a < b);
    case op_le: return put(a <= b);
    case op_gt: return put(a > b);
    case op_ge: return put(a >= b);
    case op_eq: return put(a == b);
    case op_ne: return put(a != b);
    case op_and: return put(a && b);
    case op_or: return put(a || b);
    case op_not: return put(!a);
    case op_isnan: return put(a != a);
    case op_abs: return put(abs(a));
    case op_select: return first.integer ? second : registers[instruction.third];
    case op_cast: {
      const Type type = Type(instruction.result_type);
      Value value = put(a != 0);
      if (type != bool_type) with_type(type, [&](auto zero) SG_LAMBDA { value = put(decltype(zero)(a)); });
      return value;
    }
  }
  if constexpr (is_real<T>) {
    switch (instruction.number) {
#define SG_CASE(op, function) case op: return put(sg::function(a));
      SG_FLOAT_FUNCTIONS(SG_CASE)
      case op_atan2: return put(atan2(a, b));
      case op_hypot: return put(sg::hypot(a, b));
      case op_copysign: return put(sg::copysign(a, b));
      case op_div: return put(a / b);
      case op_isinf: return put(abs(a) == infinity<T>());
      case op_isfinite: return put(abs(a) < infinity<T>());
    }
  } else {
    switch (instruction.number) {
      case op_bit_and: return put(bit_and(a, b));
      case op_bit_or: return put(bit_or(a, b));
      case op_bit_xor: return put(bit_xor(a, b));
      case op_left_shift: return put(left_shift(a, b));
      case op_right_shift: return put(right_shift(a, b));
    }
  }
  return put(abs(a));
}

// Does an instruction that neither jumps nor needs a driver.
SG_FOLDED void execute(const Instruction& instruction, Value* registers) {
  const int64_t number = instruction.number;
  const Type type = Type(instruction.operand_type);
  Value& subject = registers[instruction.subject];
  switch (instruction.opcode) {
    case opcode_compute:
      return with_type(type, [&](auto zero) SG_LAMBDA { subject = evaluate<decltype(zero)>(instruction, registers); });
    case opcode_move:
      subject = registers[number];
      return;
    case opcode_swap: {
      const Value held = subject;
      subject = registers[number];
      registers[number] = held;
      return;
    }
#ifndef __CUDACC__
    case opcode_advance:
      subject.integer = registers[instruction.first].integer + number * registers[instruction.second].integer;
      return;
    case opcode_load:
    case opcode_store:
      return with_type(type, [&](auto zero) SG_LAMBDA {
        auto* element = reinterpret_cast<decltype(zero)*>(registers[instruction.first].integer + number);
        if (instruction.opcode == opcode_load) subject = put(*element);
        else *element = get<decltype(zero)>(subject);
      });
#endif
  }
}

// The same in a native loop. The compiler folds each kind once, which is far quicker than for each instruction.
template <int64_t opcode, int64_t op, int64_t result_type, int64_t operand_type>
SG_FOLDED void execute_as(Value* registers, int64_t subject, int64_t number, int64_t first, int64_t second, int64_t third) {
  execute({opcode, subject, opcode == opcode_compute ? op : number, result_type, operand_type, first, second, third}, registers);
}

// Goes on from `register_place` until the plan ends or needs its host. Returns an interrupt or an exit.
// A driver has `run(graph)` and `settle()`, which return false if a kernel has failed, and `needs_host()`.
template <class Driver> SG_MACHINE int64_t interpret(const Instruction* code, Value* registers, Driver& driver) {
  for (int64_t& place = registers[register_place].integer;;) {
    const Instruction& instruction = code[place++];
    const int64_t number = instruction.number;
    Value& subject = registers[instruction.subject];
    switch (instruction.opcode) {
      case opcode_run:
        if (!driver.run(number)) return interrupt_failed;
        break;
      case opcode_jump_unless:
        if (!subject.integer) place = number;
        break;
      case opcode_count_down:
        if (subject.integer <= 0) place = number;
        else --subject.integer;
        break;
      case opcode_repeat:
        place = number;
        if (seconds() >= subject.real || driver.needs_host()) return interrupt_between_trips;
        break;
      case opcode_settle:
        if (!driver.settle()) return interrupt_failed;
        break;
      case opcode_stop_unless:
        if (!subject.integer) return number;
        break;
#ifndef __CUDACC__
      case opcode_native:
        if (subject.integer) place = reinterpret_cast<int64_t (*)(int64_t, Value*)>(subject.integer)(place, registers);
        break;
      case opcode_load:
      case opcode_store:
        if (!driver.settle()) return interrupt_failed;
        [[fallthrough]];
#endif
      default:
        execute(instruction, registers);
    }
  }
}

}  // namespace
}  // namespace sg

using namespace sg;
