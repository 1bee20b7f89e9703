/* Makes a state on the GPU and calls the program of test_states.py, with other settings in each call. */
#include <stdio.h>

#include "on_gpu.h"

void* new_stream(void);
void download(void* host, void* memory, size_t bytes, void* stream);

static int failed(int status) {
  if (status) printf("%d %s\n", status, on_gpu_message());
  return status;
}

int main(void) {
  on_gpu_step_state states[10];
  for (int n = 0; n < 10; ++n)
    if (failed(on_gpu_step_create(states + n))) return 1;
  void* stream = new_stream();
  for (int call = 0; call < 2; ++call)
    for (int n = 0; n < 10; ++n) { /* more than a graph has instances */
      on_gpu_step_state* state = states + n;
      double peak, twice, q;
      state->settings->dt = 1.0 + call + n % 2, state->settings->gain = 0.5f * n;
      if (failed(on_gpu_step(state, &peak, &twice, stream))) return 1;
      download(&q, state->q.data + 4 + 2 * state->q.strides[1] + state->q.strides[2], sizeof q, stream);
      printf("%a %a %a %a\n", peak, twice, state->time, q);
    }
  for (int n = 0; n < 10; ++n)
    if (failed(on_gpu_step_free(states + n))) return 1;
  return 0;
}
