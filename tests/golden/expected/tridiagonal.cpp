// tridiagonal  // stencils.py:22
static __attribute__((noinline)) void tridiagonal(const double* lower, int64_t lower_sj, int64_t lower_sk, const double* upper, int64_t upper_sj, int64_t upper_sk, const double* rhs, int64_t rhs_sj, int64_t rhs_sk, double* out, int64_t out_sj, int64_t out_sk, int64_t ni, int64_t nj, int64_t nk, double* factor, int64_t factor_sj, int64_t factor_sk, double* value, int64_t value_sj, int64_t value_sk, int64_t worker, int64_t workers) {
  namespace simd = sg::simd;
  using Index = int64_t;
  sg::Tiles tiles = sg::Tiles(nj, ni, nk, nj, 544, 16, nk, worker, workers);
  while (tiles.next()) {
    const Index j0 = tiles.march_start;
    const Index j1 = tiles.march_stop;
    const Index i0 = tiles.cross_start;
    const Index i1 = tiles.cross_stop;
    const Index k0 = tiles.k_start;
    const Index k1 = tiles.k_stop;
    for (Index row = j0; row < j1; ++row) {
      for (Index step = k0; step < k1; ++step) {
        if (const Index k = step; k >= sg::greater<Index>(k0, 0) && k < sg::lesser<Index>(k1, 1)) {
          if (const Index j = row; j >= j0 && j < j1) {
            if (const Index start = i0, stop = i1; start < stop) {
              constexpr int W = simd::lanes_of<8, 64>;
              using Mask = simd::vec<int64_t, W>;
              const auto upper_row = upper + j * upper_sj + k * upper_sk;
              const auto factor_row = factor + (k - k0) * factor_sk;
              const auto rhs_row = rhs + j * rhs_sj + k * rhs_sk;
              const auto value_row = value + (k - k0) * value_sk;
              simd::for_lanes<W>(start, stop, [&](const Index i, auto lanes) SG_LAMBDA {
                const auto upper_2 = simd::load<W>(&upper_row[i], 1, lanes);
                const auto factor_2 = upper_2;  // stencils.py:25
                simd::store(&factor_row[i - i0], 1, factor_2, lanes);
                const auto rhs_2 = simd::load<W>(&rhs_row[i], 1, lanes);
                const auto value_2 = rhs_2;  // stencils.py:26
                simd::store(&value_row[i - i0], 1, value_2, lanes);
              });
            }
          }
        }
        if (const Index k = step; k >= sg::greater<Index>(k0, 1) && k < sg::lesser<Index>(k1, nk)) {
          if (const Index j = row; j >= j0 && j < j1) {
            if (const Index start = i0, stop = i1; start < stop) {
              constexpr int W = simd::lanes_of<8, 64>;
              using Mask = simd::vec<int64_t, W>;
              const auto lower_row = lower + j * lower_sj + k * lower_sk;
              const auto factor_row_2 = factor + (k - k0) * factor_sk;
              const auto upper_row_2 = upper + j * upper_sj + k * upper_sk;
              const auto rhs_row_2 = rhs + j * rhs_sj + k * rhs_sk;
              const auto value_row_2 = value + (k - k0) * value_sk;
              const auto factor_row_3 = factor + (k - k0 - 1) * factor_sk;
              const auto value_row_3 = value + (k - k0 - 1) * value_sk;
              simd::for_lanes<W>(start, stop, [&](const Index i, auto lanes) SG_LAMBDA {
                __builtin_prefetch(&lower_row[i + ((nk > 1) ? lower_sk : lower_sj)], 0, 2);
                __builtin_prefetch(&factor_row_2[i - i0 + ((nk > 1) ? factor_sk : factor_sj)], 0, 2);
                __builtin_prefetch(&upper_row_2[i + ((nk > 1) ? upper_sk : upper_sj)], 0, 2);
                __builtin_prefetch(&rhs_row_2[i + ((nk > 1) ? rhs_sk : rhs_sj)], 0, 2);
                __builtin_prefetch(&value_row_2[i - i0 + ((nk > 1) ? value_sk : value_sj)], 0, 2);
                const auto lower_2 = simd::load<W>(&lower_row[i], 1, lanes);
                const auto factor_km1 = simd::load<W>(&factor_row_3[i - i0], 1, lanes);
                const auto pivot = (1.0 / (1.0 - (lower_2 * factor_km1)));  // stencils.py:28
                const auto upper_3 = simd::load<W>(&upper_row_2[i], 1, lanes);
                const auto factor_3 = (upper_3 * pivot);  // stencils.py:29
                simd::store(&factor_row_2[i - i0], 1, factor_3, lanes);
                const auto rhs_3 = simd::load<W>(&rhs_row_2[i], 1, lanes);
                const auto value_km1 = simd::load<W>(&value_row_3[i - i0], 1, lanes);
                const auto value_3 = ((rhs_3 - (lower_2 * value_km1)) * pivot);  // stencils.py:30
                simd::store(&value_row_2[i - i0], 1, value_3, lanes);
              });
            }
          }
        }
      }
      for (Index step = k1 - 1; step + 1 > k0; step += -1) {
        if (const Index k = step; k >= sg::greater<Index>(k0, nk - 1) && k < sg::lesser<Index>(k1, nk)) {
          if (const Index j = row; j >= j0 && j < j1) {
            if (const Index start = i0, stop = i1; start < stop) {
              constexpr int W = simd::lanes_of<8, 64>;
              using Mask = simd::vec<int64_t, W>;
              const auto value_row_4 = value + (k - k0) * value_sk;
              const auto out_row = out + j * out_sj + k * out_sk;
              simd::for_lanes<W>(start, stop, [&](const Index i, auto lanes) SG_LAMBDA {
                const auto value_4 = simd::load<W>(&value_row_4[i - i0], 1, lanes);
                const auto out_2 = value_4;  // stencils.py:33
                simd::store(&out_row[i], 1, out_2, lanes);
              });
            }
          }
        }
        if (const Index k = step; k >= sg::greater<Index>(k0, 0) && k < sg::lesser<Index>(k1, nk - 1)) {
          if (const Index j = row; j >= j0 && j < j1) {
            if (const Index start = i0, stop = i1; start < stop) {
              constexpr int W = simd::lanes_of<8, 64>;
              using Mask = simd::vec<int64_t, W>;
              const auto value_row_5 = value + (k - k0) * value_sk;
              const auto factor_row_4 = factor + (k - k0) * factor_sk;
              const auto out_row_2 = out + j * out_sj + k * out_sk;
              const auto out_row_3 = out + j * out_sj + (k + 1) * out_sk;
              simd::for_lanes<W>(start, stop, [&](const Index i, auto lanes) SG_LAMBDA {
                __builtin_prefetch(&value_row_5[i - i0 + ((nk > 1) ? (value_sk * -1) : value_sj)], 0, 2);
                __builtin_prefetch(&factor_row_4[i - i0 + ((nk > 1) ? (factor_sk * -1) : factor_sj)], 0, 2);
                __builtin_prefetch(&out_row_2[i + ((nk > 1) ? (out_sk * -1) : out_sj)], 0, 2);
                const auto value_5 = simd::load<W>(&value_row_5[i - i0], 1, lanes);
                const auto factor_4 = simd::load<W>(&factor_row_4[i - i0], 1, lanes);
                const auto out_kp1 = simd::load<W>(&out_row_3[i], 1, lanes);
                const auto out_3 = (value_5 - (factor_4 * out_kp1));  // stencils.py:35
                simd::store(&out_row_2[i], 1, out_3, lanes);
              });
            }
          }
        }
      }
    }
  }
}
