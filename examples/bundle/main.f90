! Calls a stencil and a program of heat.py, and writes the result to q.bin.
program main
  use, intrinsic :: iso_c_binding, only: c_double, c_int64_t
  use heat
  implicit none
  integer, parameter :: ni = 40, nj = 30, nk = 10
  real(c_double), target :: q(0:ni + 1, 0:nj + 1, nk), out(0:ni + 1, 0:nj + 1, nk)
  real(c_double) :: peak
  type(heat_advance_state) :: state
  integer :: i, j, k, unit

  do concurrent (i = 0:ni + 1, j = 0:nj + 1, k = 1:nk)
    q(i, j, k) = mod(7 * i + 3 * j + k - 1, 11)
  end do
  out = 0

  ! The domain starts at the index (1, 1, 1), so the points at 0 are the halo.
  call heat_diffuse(q, out, 0.1_c_double, domain=[ni, nj, nk], lbounds=lbound(q))

  state%q => out
  state%spare => q
  call heat_advance(state, 5_c_int64_t, 0.3_c_double, peak)

  open (newunit=unit, file="q.bin", access="stream", status="replace")
  write (unit) state%q
  close (unit)
  print "(a, f0.3, a, f0.12)", "time ", state%time, " peak ", peak
end program
