// All that a CPU kernel needs.
#pragma once
#include "vector_math.h"

namespace sg {

SG_INLINE bool is_likely(bool test) { return __builtin_expect(test, 1); }

// The points i0 <= i < i1, and so on, of the domain.
struct Window {
  int64_t i0, i1, j0, j1, k0, k1;
};

// The most of `count` points that one worker gets.
inline int64_t share_of(int64_t count, int64_t workers) { return (count + workers - 1) / workers; }

// One worker's share of the tiles. The rows of all tiles are dealt out evenly, so a share may begin and
// end in the middle of a tile. `march` is the axis along which rows follow each other, `cross` the other.
struct Tiles {
  int64_t march_start, march_stop, cross_start, cross_stop, k_start, k_stop;

  Tiles(int64_t rows, int64_t columns, int64_t nk, int64_t tallest, int64_t widest, int64_t multiple,
        int64_t deepest, int64_t worker, int64_t workers)
      : rows(rows), columns(columns), nk(nk), tallest(tallest) {
    if (rows <= 0 || columns <= 0 || nk <= 0) return;
    width = min(widest, parts(parts(columns, parts(columns, widest)), multiple) * multiple);
    depth = parts(nk, parts(nk, deepest));
    across = parts(columns, width);
    const int64_t total = across * parts(nk, depth) * rows;
    row = total * worker / workers;
    last = total * (worker + 1) / workers;
  }

  bool next() {
    if (row >= last) return false;
    const int64_t tile = row / rows;
    march_start = row % rows;
    march_stop = min(rows, march_start + min(tallest, last - row));
    cross_start = tile % across * width;
    cross_stop = min(columns, cross_start + width);
    k_start = tile / across * depth;
    k_stop = min(nk, k_start + depth);
    row += march_stop - march_start;
    return true;
  }

 private:
  static int64_t parts(int64_t whole, int64_t part) { return (whole + part - 1) / part; }
  int64_t rows, columns, nk, tallest, width = 0, depth = 0, across = 0, row = 0, last = 0;
};

}  // namespace sg
