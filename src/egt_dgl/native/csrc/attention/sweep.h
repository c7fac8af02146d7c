// A sweep visits every edge, row by row. Each thread takes a range of rows, and walks it in chunks of whole rows.
// A chunk is a flat list of edges, so that short rows fill vectors as well as long ones.
#pragma once
#include <vector>

#include "call.h"
#include "products.h"

constexpr int TILE = 64;           // edges that go through all steps together, while their rows are in the cache
constexpr int CHUNK_EDGES = 1024;  // exceeded only by a single longer row
constexpr int CHUNK_ROWS = 256;

struct Sweep {
  CSR rows;
  int64_t count;  // of rows
  int64_t workers, longest_chunk = CHUNK_EDGES;

  Sweep(const CSR& rows, int64_t count, int64_t threads) : rows(rows), count(count) {
    workers = std::max<int64_t>(1, std::min(threads, work_before(count) / 2048));
    for (int64_t r = 0; r < count; r++) longest_chunk = std::max(longest_chunk, rows.indptr[r + 1] - rows.indptr[r]);
  }

  // Room for one entry for each edge of a chunk, with whole tiles and the look-ahead past its end.
  int64_t capacity() const { return longest_chunk + TILE + LOOK_AHEAD; }

  // Worker i takes the rows from first_row(i) to first_row(i + 1), which are equal shares of the work.
  int64_t first_row(int64_t worker) const {
    const int64_t work = work_before(count) * worker / workers;
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (work_before(middle) < work) low = middle + 1;
      else high = middle;
    }
    return low;
  }

 private:
  int64_t work_before(int64_t row) const { return rows.indptr[row] + 2 * row; }
};

// Up to TILE edges. The lists go on with valid ids past `count`.
struct Tile {
  int count;
  const int32_t *src, *dst, *edge;
  bool by_dst;  // whether edges with one destination follow each other, or those with one source
};

class Chunk {
 public:
  int64_t begin_row = 0, end_row = 0, edges = 0;
  std::vector<int32_t> own, other, edge;  // for each edge: the node of its row, that of its other end, and its id

  explicit Chunk(const Sweep& sweep) : own(sweep.capacity()), other(sweep.capacity()), edge(sweep.capacity()) {}

  // Calls visit() with each of this worker's chunks loaded.
  template <class F> void for_each(const Sweep& sweep, int64_t worker, F visit) {
    end_row = sweep.first_row(worker);
    for (const int64_t last = sweep.first_row(worker + 1); end_row < last;) {
      load_next(sweep.rows, last);
      visit();
    }
  }

  Tile tile(int64_t first, bool by_dst) const {
    const int32_t *near = own.data() + first, *far = other.data() + first;
    const int count = int(std::min<int64_t>(TILE, edges - first));
    return {count, by_dst ? far : near, by_dst ? near : far, edge.data() + first, by_dst};
  }

 private:
  void load_next(const CSR& rows, int64_t last) {
    begin_row = end_row;
    last = std::min(last, begin_row + CHUNK_ROWS);
    const int64_t first = rows.indptr[begin_row];
    do {
      int32_t* at = own.data() + (rows.indptr[end_row] - first);
      const int32_t* stop = own.data() + (rows.indptr[end_row + 1] - first);
      const int32_t node = int32_t(end_row);
      // Steps of a fixed length have no branch to mispredict in short rows. The next row overwrites the excess.
      do std::fill_n(at, 16, node);
      while ((at += 16) < stop);
      end_row++;
    } while (end_row < last && rows.indptr[end_row + 1] - first <= CHUNK_EDGES);
    edges = rows.indptr[end_row] - first;
    std::copy_n(rows.indices + first, edges, other.data());
    std::copy_n(rows.edge + first, edges, edge.data());
  }
};
