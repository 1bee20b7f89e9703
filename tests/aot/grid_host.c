/* On three ranks: two share the program of plume.py and one runs it alone. It never touches a field's memory. */
#include <stdio.h>

#include "plume.h"

#ifdef ON_GPU
#define ADVANCE(state, steps) plume_advance(state, steps, &mass, &peak, NULL)
#else
#define ADVANCE(state, steps) plume_advance(state, steps, &mass, &peak)
#endif
#define EXPECT(call, status, text) \
  if ((call) != (status) || !strstr(plume_message(), text)) printf("line %d: %s\n", __LINE__, plume_message()), MPI_Abort(MPI_COMM_WORLD, 1)

int main(void) {
  int rank;
  MPI_Comm comm;
  double mass, peak;
  plume_advance_state state, broken;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &comm);

  EXPECT(plume_advance_create(&state, MPI_COMM_WORLD), STENCILGEN_BAD_ARGUMENT, "has 3 ranks, and the program was built for 1 or 2");
  EXPECT(ADVANCE(&state, 1), STENCILGEN_BAD_ARGUMENT, "needs a state that its `create` has made");
  EXPECT(plume_advance_create(&state, comm), STENCILGEN_OK, "");
  if (rank < 2) {
    EXPECT(ADVANCE(&state, rank), STENCILGEN_RANKS_FAILED, "not making the same call");
    state.settings->dt = rank;
    EXPECT(ADVANCE(&state, 1), STENCILGEN_RANKS_FAILED, "not making the same call");
    broken = state, broken.q.shape[0] -= rank;
    EXPECT(ADVANCE(&broken, 1), STENCILGEN_BAD_ARGUMENT, rank ? "Field 'q' has shape" : "failed on rank 1");
  }
  state.settings->dt = 0.125;
  EXPECT(ADVANCE(&state, 3), STENCILGEN_OK, "");
  EXPECT(ADVANCE(&state, 6), STENCILGEN_OK, "");
  printf("rank %d has %d %d and %a %a\n", rank, (int)state.first[1], (int)state.last[1], mass, peak);
  EXPECT(plume_advance_free(&state), STENCILGEN_OK, "");
  return MPI_Finalize();
}
