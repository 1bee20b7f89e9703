! Runs the program of plume.py on the ranks of this host's communicator.
program main
  use, intrinsic :: iso_c_binding, only: c_double, c_int64_t
  use mpi
  use plume
  implicit none
  type(plume_advance_state) :: state
  real(c_double) :: mass, peak
  integer :: i, j, rank, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call plume_advance_create(state, MPI_COMM_WORLD)

  ! Each rank has its own columns, under the whole grid's indices.
  do j = state%first(2), state%last(2)
    do i = state%first(1), state%last(1)
      state%q(i, j, :) = mod(7 * i + 3 * j, 11)
    end do
  end do

  call plume_advance(state, 5_c_int64_t, mass, peak)
  state%settings%dt = 0.2_c_double
  call plume_advance(state, 4_c_int64_t, mass, peak)
  if (rank == 0) print "(a, f0.3, 2(a, es23.16))", "time ", state%time, " mass ", mass, " peak ", peak

  call plume_advance_free(state)
  call MPI_Finalize(error)
end program
