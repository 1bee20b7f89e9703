"""The function through which a bundle calls MPI, in C and in Fortran. The host compiles it against its own.

`MpiAction` in manifest.py says what it does.
"""

from stencilgen.aot.manifest import MpiAction

IN_C = f"""\
#ifndef STENCILGEN_MPI_1
#define STENCILGEN_MPI_1

static inline int stencilgen_mpi(int action, int* numbers, void* bytes) {{
  const int rank = numbers[1], count = numbers[2];
  MPI_Comm comm, copy;
  MPI_Request request;
  int error, has_ended;
  MPI_Finalized(&has_ended);
  if (has_ended) return action == {MpiAction.LEAVE} ? 0 : MPI_ERR_OTHER;
  comm = MPI_Comm_f2c(numbers[0]);
  switch (action) {{
    case {MpiAction.JOIN}:
      if ((error = MPI_Comm_dup(comm, &copy))) return error;
      numbers[0] = MPI_Comm_c2f(copy);
      return MPI_Comm_rank(copy, numbers + 1) || MPI_Comm_size(copy, numbers + 2);
    case {MpiAction.LEAVE}:
      return MPI_Comm_free(&comm);
    case {MpiAction.SEND}:
    case {MpiAction.RECEIVE}:
      if (action == {MpiAction.SEND}) error = MPI_Isend(bytes, count, MPI_BYTE, rank, 0, comm, &request);
      else error = MPI_Irecv(bytes, count, MPI_BYTE, rank, 0, comm, &request);
      if (!error) numbers[3] = MPI_Request_c2f(request);
      return error;
    case {MpiAction.WAIT}:
      request = MPI_Request_f2c(numbers[3]);
      return MPI_Wait(&request, MPI_STATUS_IGNORE);
    case {MpiAction.GATHER}:
      return MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, bytes, count, MPI_BYTE, comm);
    default:
      return MPI_Abort(comm, 1);
  }}
}}

#endif"""

IN_FORTRAN = f"""\
recursive integer(c_int) function sg_mpi(action, numbers, bytes) bind(c, name="")
  use mpi
  integer(c_int), value :: action
  integer(c_int), intent(inout) :: numbers(4)
  integer(c_int8_t), asynchronous :: bytes(*)
  integer :: comm, copy, rank, count, request, error
  logical :: has_ended
  comm = numbers(1); rank = numbers(2); count = numbers(3); request = numbers(4)
  call MPI_Finalized(has_ended, error)
  sg_mpi = merge(0, MPI_ERR_OTHER, action == {MpiAction.LEAVE})
  if (has_ended) return
  select case (action)
  case ({MpiAction.JOIN})
    call MPI_Comm_dup(comm, copy, error)
    comm = copy
    if (error == 0) call MPI_Comm_rank(comm, rank, error)
    if (error == 0) call MPI_Comm_size(comm, count, error)
  case ({MpiAction.LEAVE})
    call MPI_Comm_free(comm, error)
  case ({MpiAction.SEND})
    call MPI_Isend(bytes, count, MPI_BYTE, rank, 0, comm, request, error)
  case ({MpiAction.RECEIVE})
    call MPI_Irecv(bytes, count, MPI_BYTE, rank, 0, comm, request, error)
  case ({MpiAction.WAIT})
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  case ({MpiAction.GATHER})
    call MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, bytes, count, MPI_BYTE, comm, error)
  case default
    call MPI_Abort(comm, 1, error)
  end select
  numbers = [comm, rank, count, request]
  sg_mpi = error
end function

"""
