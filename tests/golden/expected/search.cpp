// search  // stencils.py:38
static __attribute__((noinline)) void search(const double* height, int64_t height_sj, int64_t height_sk, int64_t height_first, int64_t height_last, const double* wanted, int64_t wanted_sj, int64_t wanted_sk, double* out, int64_t out_sj, int64_t out_sk, int64_t mailbox_address, int64_t ni, int64_t nj, int64_t nk, int64_t worker, int64_t workers) {
  namespace simd = sg::simd;
  using Index = int64_t;
  const auto mailbox = sg::mailbox_at(mailbox_address, 172943705538297856);
  sg::Tiles tiles = sg::Tiles(nj, ni, nk, nj, 1024, 16, 8, worker, workers);
  while (tiles.next()) {
    const Index j0 = tiles.march_start;
    const Index j1 = tiles.march_stop;
    const Index i0 = tiles.cross_start;
    const Index i1 = tiles.cross_stop;
    const Index k0 = tiles.k_start;
    const Index k1 = tiles.k_stop;
    for (Index row = j0; row < j1; ++row) {
      for (Index step = k0; step < k1; ++step) {
        if (const Index k = step; k >= k0 && k < k1) {
          if (const Index j = row; j >= j0 && j < j1) {
            if (const Index start = i0, stop = i1; start < stop) {
              constexpr int W = simd::lanes_of<8, 64>;
              using Mask = simd::vec<int64_t, W>;
              const auto wanted_row = wanted + j * wanted_sj + k * wanted_sk;
              const auto out_row = out + j * out_sj + k * out_sk;
              const auto height_row = height + j * height_sj;
              const Index first = height_first - k;
              const Index last = height_last - k;
              const Index first_2 = height_first - k;
              const Index last_2 = height_last - k;
              const Index first_3 = height_first - k;
              const Index last_3 = height_last - k;
              const Index first_4 = height_first - k;
              const Index last_4 = height_last - k;
              simd::for_lanes<W>(start, stop, [&](const Index i, auto lanes) SG_LAMBDA {
                __builtin_prefetch(&wanted_row[i + ((nk > 1) ? wanted_sk : wanted_sj)], 0, 2);
                __builtin_prefetch(&out_row[i + ((nk > 1) ? out_sk : out_sj)], 0, 2);
                [&]() SG_LAMBDA {
                  if constexpr (simd::is_all<decltype(lanes)>) {
                    if (__builtin_expect(sg::any_outside(int64_t(0), first, last), 0)) goto full;
                    auto shadow = simd::splat<W>(int64_t(0));
                    auto n = simd::splat<W>(int64_t(0));
                    auto shadow_2 = simd::splat<W>(int64_t(0));
                    auto active = simd::mask<Mask>(simd::in_use<Mask>(lanes));
                    while (true) {
                      const auto n_2 = n;
                      if (__builtin_expect(simd::any_outside(n_2, first_2, last_2), 0)) goto full;
                      const auto height_2 = simd::gather<W>(&height_row[i + k * height_sk], 1, n_2, int64_t(height_sk), lanes);
                      const auto wanted_2 = simd::load<W>(&wanted_row[i], 1, lanes);
                      const auto goes_on = (active & simd::mask<Mask>(height_2 < wanted_2));
                      if (!simd::any(goes_on)) {
                        break;
                      }
                      active = goes_on;
                      const auto n_3 = simd::select(goes_on, (n_2 + simd::splat<W>(int64_t(1))), n);  // stencils.py:42
                      n = n_3;
                      if (__builtin_expect(simd::any_outside(n_3, first_3, last_3), 0)) goto full;
                    }
                    const auto shared = (simd::splat<W>(int64_t(k)) + n);  // stencils.py:43
                    if (__builtin_expect(simd::any_outside(n, first_4, last_4), 0)) goto full;
                    const auto height_3 = simd::gather<W>(&height_row[i + k * height_sk], 1, n, int64_t(height_sk), lanes);
                    const auto out_2 = height_3;  // stencils.py:43
                    simd::store(&out_row[i], 1, out_2, lanes);
                    simd::report(mailbox, simd::splat<W>(int64_t(0)), lanes);
                    return;
                  }
                  full: {
                    const auto shadow_3 = (sg::strays(sg::add<int64_t>(int64_t(k), int64_t(0)), height_first, height_last) ? int64_t(1) : int64_t(0));  // stencils.py:41
                    auto shadow_4 = simd::splat<W>(shadow_3);
                    auto n_4 = simd::splat<W>(int64_t(0));
                    auto shadow_5 = simd::splat<W>(int64_t(0));
                    auto active_2 = simd::mask<Mask>(simd::in_use<Mask>(lanes));
                    while (true) {
                      const auto shadow_6 = shadow_4;
                      const auto n_5 = n_4;
                      const auto height_4 = simd::gather<W>(&height_row[i], 1, simd::clamp((simd::splat<W>(int64_t(k)) + n_5), height_first, height_last), int64_t(height_sk), lanes);
                      const auto wanted_3 = simd::load<W>(&wanted_row[i], 1, lanes);
                      const auto goes_on_2 = (active_2 & ((~simd::mask<Mask>(shadow_6 != simd::splat<W>(int64_t(0)))) & simd::mask<Mask>(height_4 < wanted_3)));
                      if (!simd::any(goes_on_2)) {
                        break;
                      }
                      active_2 = goes_on_2;
                      const auto shadow_7 = shadow_5;
                      const auto shadow_8 = simd::select(goes_on_2, shadow_7, shadow_5);  // stencils.py:42
                      shadow_5 = shadow_8;
                      const auto n_6 = simd::select(goes_on_2, (n_5 + simd::splat<W>(int64_t(1))), n_4);  // stencils.py:42
                      n_4 = n_6;
                      const auto shadow_9 = simd::select(goes_on_2, simd::select(simd::mask<Mask>(shadow_8 != simd::splat<W>(int64_t(0))), shadow_8, simd::select(simd::mask<Mask>(simd::strays((simd::splat<W>(int64_t(k)) + n_6), height_first, height_last)), simd::splat<W>(int64_t(1)), simd::splat<W>(int64_t(0)))), shadow_4);  // stencils.py:41
                      shadow_4 = shadow_9;
                    }
                    const auto mask = simd::mask<Mask>(shadow_4 != simd::splat<W>(int64_t(0)));  // stencils.py:41
                    const auto shadow_10 = simd::select(mask, shadow_4, shadow_5);  // stencils.py:41
                    const auto shared_2 = (simd::splat<W>(int64_t(k)) + n_4);  // stencils.py:43
                    const auto shadow_11 = simd::select(simd::mask<Mask>(shadow_10 != simd::splat<W>(int64_t(0))), shadow_10, simd::select(simd::mask<Mask>(simd::strays(shared_2, height_first, height_last)), simd::splat<W>(int64_t(2)), simd::splat<W>(int64_t(0))));  // stencils.py:43
                    const auto height_5 = simd::gather<W>(&height_row[i], 1, simd::clamp(shared_2, height_first, height_last), int64_t(height_sk), lanes);
                    const auto out_3 = height_5;  // stencils.py:43
                    simd::store(&out_row[i], 1, out_3, lanes);
                    simd::report(mailbox, shadow_11, lanes);
                  }
                }();
              });
            }
          }
        }
      }
    }
  }
}
