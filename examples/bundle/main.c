/* Calls a stencil and a program of heat.py, and writes the result to q.bin. */
#include <stdio.h>

#include "heat.h"

enum { NI = 40, NJ = 30, NK = 10 };

static double first[NK][NJ + 2][NI + 2], second[NK][NJ + 2][NI + 2];

static stencilgen_float64_field field(double* data) {
  const stencilgen_float64_field described = {
      .data = data, .shape = {NI + 2, NJ + 2, NK}, .strides = {1, NI + 2, (NI + 2) * (NJ + 2)}, .origin = {1, 1, 0}};
  return described;
}

static int fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  return 1;
}

int main(void) {
  for (int k = 0; k < NK; ++k)
    for (int j = 0; j < NJ + 2; ++j)
      for (int i = 0; i < NI + 2; ++i) first[k][j][i] = (7 * i + 3 * j + k) % 11;

  const stencilgen_float64_field q = field(&first[0][0][0]), out = field(&second[0][0][0]);
  const int64_t domain[3] = {NI, NJ, NK};
  if (heat_diffuse(&q, &out, 0.1, domain)) return fail(heat_message());

  heat_advance_state state = {.q = out, .spare = q, .time = 0.0};
  double peak;
  if (heat_advance(&state, 5, 0.3, &peak)) return fail(heat_message());

  FILE* file = fopen("q.bin", "wb");
  if (!file || fwrite(state.q.data, sizeof first, 1, file) != 1 || fclose(file)) return fail("cannot write q.bin");
  printf("time %.3f peak %.12f\n", state.time, peak);
  return 0;
}
